"""`--reference` runs a whole file, but never one that trains or saves."""

import pytest

from tests.torch_models import assert_same, mlp, saved

NET = """
net = nn.Sequential(nn.Linear(4, 2))

def load(path):
    net.load_state_dict(torch.load(path))
    return net
"""
SAVING = "torch.save(net.state_dict(), 'model.pt')"


@pytest.mark.parametrize(
    ("script", "neighbour", "words"),
    [
        (f"for epoch in range(2):\n    {SAVING}", "", "script.py, line 10"),
        (f"def main():\n    {SAVING}\nmain()", "", "script.py, line 12 runs torch.save()"),
        ("net(torch.ones(4)).sum().backward()", "", "backward()"),
        ("encoder.save_weights('model.pt')", "", "encoder.save_weights()"),
        ("autoencoder.fit(x)", "", "autoencoder.fit()"),
        ("open('model.pt', 'wb').close()", "", "open()"),
        (
            f"class Trainer:\n  def __init__(self): self.go()\n  def go(self): {SAVING}\nTrainer()",
            "",
            "line 13",
        ),
        (f"import atexit\ndef main(): {SAVING}\natexit.register(main)", "", "torch.save()"),
        ("while True:\n    break", "", "`while` loop"),
        ("import other", NET + SAVING, "other.py, line"),
        ("import other\nother.run(net)", f"def run(net):\n    {SAVING}", "script.py, line 11"),
    ],
)
def test_the_checkpoint_is_not_overwritten(home, write, refused, script, neighbour, words):
    write(NET, script, name="script.py")
    write(neighbour, name="other.py")
    path = saved(mlp(4, 2), home)
    before = path.read_bytes()
    refused(path, words, "__main__", reference="script.py:load")
    assert path.read_bytes() == before


def test_what_only_main_or_an_uncalled_function_runs_does_not_count(home, write, export):
    write(NET, f'def train():\n    {SAVING}\nnet.train()\nif __name__ == "__main__":\n    train()')
    assert_same(export(saved(module := mlp(4, 2), home), reference="model.py:load"), module)
