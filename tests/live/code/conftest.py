import runpy
import sys
import textwrap

import pytest

HEADER = "import torch\nfrom torch import nn\n"


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)


@pytest.fixture
def write(home):
    """Writes a file of code, from pieces that are each indented in their own way."""

    def run(*pieces, name="model.py", header=HEADER):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(header + "\n".join(map(textwrap.dedent, pieces)) + "\n")

    return run


@pytest.fixture
def defined(write, home):
    """Writes model.py, and gives its names as Python itself runs it."""

    def run(*pieces, **settings):
        write(*pieces, **settings)
        before = set(sys.modules)
        sys.path.insert(0, str(home))
        try:
            return runpy.run_path(str(home / "model.py"))
        finally:
            sys.path.remove(str(home))
            for name in sys.modules.keys() - before:
                if str(home) in str(vars(sys.modules[name]).get("__file__")):
                    del sys.modules[name]

    return run
