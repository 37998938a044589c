"""Python's own operations in scripted code, held against TorchScript itself."""

import math
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from exporter.adapters.graphs.torch.script.python_ops import CHANGES, PYTHON
from tests.support import assert_close, rows

pytestmark = pytest.mark.filterwarnings("ignore")

# Attributes, so that the compiler cannot work the expressions out itself.
VALUES = {
    "i": 7, "j": -2, "k": 12, "zero": 0, "f": 2.5, "g": -0.1, "one": 1.0, "tenth": 0.1, "far": math.inf,
    "yes": True, "no": False, "text": "ab", "digits": "12", "ints": [3, -1, 4, 4], "floats": [0.5, -1.5],
    "truths": [True, False], "table": {"a": 1, "b": 2}, "gpu": torch.device("cuda:1"),
}  # fmt: skip

FUNCTIONS = (
    "acos", "asin", "atan", "cos", "cosh", "erf", "exp", "expm1", "log", "log10", "log1p", "sin", "sinh",
    "sqrt", "tan", "tanh",
)  # fmt: skip
EXPRESSIONS = {
    "bits": "i & k; i | k; i ^ k; j & i; i & 1; k & 1; i << 2; j >> 1; yes & no; yes | no; yes ^ yes; not no",
    "division": "i // j; -i // 2; i % j; -i % 3; i / j; one // tenth; one % tenth; g // f; g % f; f % j; "
    "i // f; math.fmod(j, f); math.fmod(-i, 3)",
    "arithmetic": "i + j; i - f; i * f; -f; i ** 2; i ** j; f ** 2; abs(j); abs(g); -far < f; far * j < f",
    "rounding": "round(f); round(f + 1); round(-f); round(g); int(-f); int(yes) + 1; math.floor(g); "
    "math.ceil(f); float(i) / 2; float(digits); bool(g); bool(zero)",
    "functions": "; ".join(f"math.{name}(tenth)" for name in FUNCTIONS)
    + "; math.log(k, 2); math.atan2(g, j); math.fabs(j); math.isnan(f); math.isinf(far); math.isfinite(far)",
    "extremes": "min(i, j); max(f, g); max(i, f) // 2; min(ints); max(floats); sum(ints); sum(floats); "
    "any(truths); all(truths)",
    "comparisons": "i == 7.0; i != j; i < f; j <= j; f > g; g >= f; text == 'ab'; text < 'b'; yes == no; "
    "ints == [3, -1, 4, 4]; ints != [3]; 4 in ints; 5 in ints; 'a' in table; 'c' in table; 'b' in text",
    "lists": "ints[j]; ints[1:][0]; ints[::-1][0]; len(ints[:j]); len(ints[1:k:2]); ints[j::j][1]; "
    "(ints + [i])[4]; len(ints * 2); list(ints)[0]; ints.copy()[1]; (i, j)[zero]; "
    "sum([n for n in range(k, j, -3)]); len([n for n in range(i, j)])",
    "dicts": "table['b']; table.get('c', 5); table.get('c') is None; table.get('a') is not None; "
    "list(table.values())[1]; list(table.keys())[0] == 'a'; list(table.items())[1][1]; "
    "dict(table.items())['b']",
    "texts": "'a{}'.format(i) == 'a7'; '{}{}'.format(text, j) == 'ab-2'; table['{}'.format(text[1])]; "
    "text + 'c' == 'abc'; len(text); text[::-1] == 'ba'",
    "tensors": "x.device.type == 'cpu'; x.is_cuda; x.is_cpu; x.device == torch.device('cpu'); "
    "x.device == gpu; gpu.type == 'cuda'; torch.is_grad_enabled(); x.requires_grad; x.is_sparse; "
    "x.layout == torch.strided; x.dim(); x.size(-1); len(x.shape); x.is_floating_point(); "
    "x.shape[1:] == [3]",
    "stored numbers": "max(count.item(), 0); min(count.item(), 1); float(count) // 2; int(count) & 2; "
    "int(count + 1) // 3; round(float(count) + 0.5); float(count) % 2; float(count) / 2 > 1",
    "dtypes": "x.dtype == torch.float32; x.dtype == torch.float64; half.dtype == torch.float16; "
    "(half * 2).dtype == torch.float16; count.dtype == torch.int32; count[None].dtype == torch.int32; "
    "x.argmax(1).dtype == torch.int64; (x > 0).dtype == torch.bool; x.int().dtype == torch.int32; "
    "(half + x).dtype == torch.uint8; torch.zeros(2, dtype=torch.float64).dtype == torch.float64; "
    "x.dtype in [torch.float16, torch.float32]; (count + 1).dtype == torch.int32; "
    "(half + x).dtype == torch.float32; (half * x[:, 0].sum()).dtype == torch.float16",
}
STATEMENTS = """
a = [i, j]
a.append(k)
a.extend([1, 2])
a += [3]
a.insert(j, a.pop(0))
a.reverse()
a[j] = 9
d = {'a': i}
d.update(table)
d.setdefault('c', 5)
b = [1]
b.clear()
"""


def scripted(folder, expression, before=""):
    class Module(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            for name, value in VALUES.items():
                setattr(self, name, value)
            self.fc = nn.Linear(3, 3)
            self.register_buffer("count", torch.tensor(3, dtype=torch.int32))
            self.register_buffer("half_", torch.ones(3, dtype=torch.float16))
            lines = [f"{name} = self.{name}" for name in (*VALUES, "count")]
            lines += ["half = self.half_", *before.strip().splitlines(), f"return {expression}"]
            self.define("def forward(self, x):\n    " + "\n    ".join(lines) + "\n")

    module = Module()
    module.save(folder / "m.pt")
    return module


def columns(expressions):
    """Each expression's value, as a column of the result."""
    return "torch.stack([" + ", ".join(f"x[:, 0] * 0 + float({x})" for x in expressions) + "], 1)"


def assert_agrees(model, module, x, labels):
    with torch.no_grad():
        wanted = module(torch.tensor(x)).numpy()
    got = model({"obs": x})
    assert [label for n, label in enumerate(labels) if not np.allclose(got[:, n], wanted[:, n])] == []


@pytest.mark.parametrize("group", EXPRESSIONS)
def test_expressions(group, home, export):
    expressions = EXPRESSIONS[group].split("; ")
    module = scripted(home, columns(expressions))
    assert_agrees(export(home / "m.pt", input="obs=3"), module, rows(2, 3), expressions)


def test_changes_in_place(home, export):
    expressions = [*(f"a[{n}]" for n in range(6)), "d['a']", "d['c']", "len(b)"]
    module = scripted(home, columns(expressions), STATEMENTS)
    assert_agrees(export(home / "m.pt", input="obs=3"), module, rows(2, 3), expressions)


def test_every_operation_is_tested(home):
    expressions = "; ".join(EXPRESSIONS.values()).split("; ")
    scripted(home, columns([*expressions, "len(a) + len(b) + len(d)"]), STATEMENTS)
    with zipfile.ZipFile(home / "m.pt") as archive:
        code = "".join(archive.read(name).decode() for name in archive.namelist() if name.endswith(".py"))
    written_otherwise = {"__getitem__", "TupleIndex", "dict", "Int", "ScalarImplicit"}
    assert {name for name in PYTHON | CHANGES if f"{name}(" not in code} - written_otherwise == set()


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_a_branch_on_the_inputs_dtype(dtype, home, export):
    expressions = [
        f"{x}.dtype == torch.{name}"
        for x in ("x", "x[:, 1:]", "x.double()")
        for name in ("uint8", "int32", "int64", "float")
    ]
    module = scripted(home, columns(expressions))
    model = export(home / "m.pt", input=f"obs=3:{dtype}")
    assert_agrees(model, module, np.ones((2, 3), dtype), expressions)


@pytest.mark.parametrize(
    ("test", "word"),
    [
        ("'{}'.format(f) == '2.5'", "formatted"),
        ("str(i) == '7'", "str"),
        ("text.upper() == 'AB'", "upper"),
        ("int(digits) == 12", "int"),
        ("(k << 62) > 0", "64 bits"),
        ("math.sqrt(g) > 0", "sqrt"),
        ("f / float(zero) > 0", "div"),
        ("[count] == [count + 0]", "tensors"),
        ("x.name is None", "name"),
        ("self.fc.weight.requires_grad", "requires_grad"),
        ("ints.index(4) == 2", "index"),
    ],
)
def test_what_is_not_modelled_is_refused_only_where_it_is_used(test, word, home, export, refused):
    scripted(home, f"x + 1 if {test} else x - 1")
    assert "report" not in str(refused(home / "m.pt", word, "cannot be exported", input="obs=3"))
    scripted(home, "x + 1", f"print({test})")
    assert_close(export(home / "m.pt", input="obs=3")(rows(2, 3)), rows(2, 3) + 1)


class Resizing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 1, stride=2)

    def forward(self, x):
        y = self.conv(x)
        return y if y.shape == x.shape else -y


def test_open_sizes_are_never_taken_for_equal(home, export, refused):
    module = Resizing()
    torch.jit.script(module).save(home / "m.pt")
    refused(home / "m.pt", "--input")
    x = rows(3, 2, 6)
    assert_close(export(home / "m.pt", input="obs=2,6")(x), module(torch.tensor(x)))
