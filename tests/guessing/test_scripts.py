"""`--model` never runs a script that trains or saves."""

import pytest
import torch

from tests.torch_models import assert_same, mlp, saved

NET = "import torch\nnet = torch.nn.Sequential(torch.nn.Linear(4, 2))\n"
SAVING = "torch.save(net.state_dict(), 'model.pt')\n"


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)


@pytest.mark.parametrize(
    ("script", "neighbour", "words"),
    [
        (
            f"{NET}for epoch in range(2):\n    {SAVING}",
            "",
            "line 4 of script.py",
        ),
        (f"{NET}def main():\n    {SAVING}main()", "", "line 5 of script.py runs torch.save()"),
        (f"{NET}net(torch.ones(4)).sum().backward()", "", "backward()"),
        (f"{NET}open('model.pt', 'wb').close()", "", "open()"),
        (
            f"{NET}class Trainer:\n  def __init__(self): self.go()\n  def go(self): {SAVING}Trainer()",
            "",
            "line 6",
        ),
        (f"{NET}import atexit\ndef main(): {SAVING}atexit.register(main)", "", "torch.save()"),
        (f"{NET}while True:\n    break", "", "`while` loop"),
        ("from other import net", NET + SAVING, "of other.py"),
        (f"import other\n{NET}other.run(net)", f"import torch\ndef run(net):\n    {SAVING}", "line 4"),
    ],
)
def test_the_checkpoint_is_not_overwritten(home, refused, script, neighbour, words):
    (home / "script.py").write_text(script)
    (home / "other.py").write_text(neighbour)
    path = saved(mlp(4, 2), home)
    before = path.read_bytes()
    refused(path, words, "__main__", model="script.py:net")
    assert path.read_bytes() == before


def test_what_only_main_or_an_uncalled_function_runs_does_not_count(home, export):
    (home / "script.py").write_text(
        f'{NET}def train():\n    {SAVING}net.train()\nif __name__ == "__main__":\n    train()\n'
    )
    torch.save((module := mlp(4, 2)).state_dict(), home / "model.pt")
    assert_same(export(home / "model.pt", model="script.py:net"), module)
