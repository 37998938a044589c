"""A config or a spec gives the same data however it was saved, or a message that names the cause."""

import pytest

import exporter
from exporter.adapters.formats.containers import text

TEXTS = {"a.yaml": "# é\nx: [1, é]\n", "a.JSON": '{\n\t"x": [1, "é"]}\n', "a.toml": 'x = [1, "é"]\n'}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_encodings_and_line_ends(name, encoding, line_end):
    content = TEXTS[name].replace("\n", line_end).encode(encoding)
    if encoding == "cp1252" or (encoding, name) == ("utf-16", "a.toml"):
        with pytest.raises(exporter.RefusedError, match="Save it as UTF-8"):
            text.parse(content, name)
    else:
        assert text.parse(content, name) == {"x": [1, "é"]}


def test_the_suffix_chooses_the_language():
    assert text.parse(b"x: 1", "settings") == {"x": 1}
    with pytest.raises(exporter.RefusedError, match=r"a\.json is not valid JSON.*suffix"):
        text.parse(b"x: 1", "a.json")
