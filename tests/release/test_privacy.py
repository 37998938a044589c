"""What is published holds no folder, and no string of the user's expression."""

import pytest

from exporter.options import parse, privacy
from exporter.release.privacy import without_folders


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("at /home/me/model.py:12, and in '/srv/a/b.pt'.", "at model.py:12, and in 'b.pt'."),
        (r"see C:\Users\me\model.py (line 3)", "see model.py (line 3)"),
        ("s3://bucket/run/model.pt is missing", "model.pt is missing"),
        ("actor/0/weight is x / 255; docs/spec.md, https://example.com/a/b and ../run/c.yaml stay", None),
    ],
)
def test_absolute_paths_become_base_names(text, public):
    assert without_folders(text) == (public or text)


def test_a_folder_may_have_spaces(tmp_path):
    (tmp_path / "My Runs").mkdir()
    assert without_folders(f"in {tmp_path}/My Runs/a b.py, x / y") == "in a b.py, x / y"


@pytest.mark.parametrize("option", ["model", "reference"])
@pytest.mark.parametrize(
    "code",
    [
        "/secret/model.py:build('/secret/run.yaml', 3, token=b'secret')",
        "/secret/12:30/model.py:build(f'secret{3}', 3)  # secret",
        "m:build('secret.py:x', 3)",
    ],
)
def test_strings_in_the_users_code_are_recorded_as_hashes(option, code):
    recorded = parse({option: code}).recorded()[option]
    assert "secret" not in recorded and ":build(" in recorded and ", 3" in recorded
    assert recorded != parse({option: code.replace("secret", "other")}).recorded()[option]


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("runs/12:30/model.py", "model.py"),
        ("runs/12:30/model.py:Actor(3)", "model.py:Actor(3)"),
        ("bob's/notes.ipynb:Actor", "notes.ipynb:Actor"),
        ("package.module:make('secret/a.py:b')", "package.module:make('sha256:"),
    ],
)
def test_only_a_files_name_and_no_string_is_published(code, shown):
    assert privacy.public_code(code).startswith(shown)
