from exporter.options import DECLARED
from exporter.options.keywords import Keywords, ReadingKeywords


def test_every_option_has_a_typed_keyword():
    assert set(Keywords.__annotations__) == set(DECLARED)
    reading = {name for name, option in DECLARED.items() if option.group in ("reading", "python")}
    assert set(ReadingKeywords.__annotations__) == reading
