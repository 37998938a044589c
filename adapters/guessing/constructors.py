"""Reads which modules a model's constructor makes, without running it."""

import ast
import re

from ..formats.weights.layers import Weights, join
from . import syntax
from .chains import Chain, Configured, Container, Dense, Instance, Other, Step, Value, as_module
from .syntax import callee, last_name, listed_layers

# These leave a row's numbers as they are, in evaluation.
PASSIVE = re.compile(
    r"(?i)(alpha)?dropout\w*|identity|flatten|view|reshape|(un)?squeeze|contiguous|clone|detach|to|cpu|cuda"
    r"|float|double|type(_as)?|astype|(as_|float)?tensor|from_numpy|(as)?array|variable|atleast_2d"
)
_MOST_MODULES = 20_000


class Modules:
    """Those of one source file, with the weights that they would hold."""

    def __init__(self, tree: ast.Module, weights: Weights) -> None:
        self.tree, self.weights, self.dialect = tree, weights, weights.framework.dialect

    def made(self, made_by: ast.expr, path: str, constructor: ast.AST) -> Value:
        """What an expression in a constructor makes. `path` is where its weights would be."""
        name = callee(made_by) if isinstance(made_by, ast.Call) else last_name(made_by)
        call = made_by if isinstance(made_by, ast.Call) else None
        if call and name in ("to", "cuda", "float") and isinstance(call.func, ast.Attribute):
            return self.made(call.func.value, path, constructor)
        if path in self.weights.layers:
            return as_module(Dense(path), *self._built_in_activation(call))
        if call and (own := syntax.class_named(name, self.tree)):
            return Instance(own, path)
        if call and name == "Sequential" and (listed := listed_layers(call)) is not None:
            return Container(tuple(self.made(x, join(path, k), constructor) for k, x in listed.items()))
        if self.weights.under(path) or f"{path}_0" in self.weights.layers:
            return self.as_stored(path, constructor)
        if syntax.is_activation(name) and not isinstance(made_by, ast.Name):
            return as_module(syntax.activation(name, call, self.dialect) or Configured(name))
        if call and PASSIVE.fullmatch(name):
            return as_module()
        if isinstance(made_by, ast.Lambda) or (call and name[:1].isupper()):
            return as_module(Other(f"applies {name or 'a lambda'}"))
        return Configured(path.rpartition("/")[2])

    def _built_in_activation(self, dense: ast.Call | None) -> list[Step]:
        if dense is None or self.weights.framework.name != "keras":
            return []
        return keras_steps(dense, self.dialect)

    def as_stored(self, path: str, constructor: ast.AST) -> Value:
        """A container that is filled in a loop: the file's layers, and the code's one kind of activation."""
        if f"{path}_0" in self.weights.layers:
            numbered = (f"{path}_{index}" for index in range(len(self.weights.layers)))
            return Container(tuple(as_module(Dense(x)) for x in numbered if x in self.weights.layers))
        named = [x.removeprefix(path).strip("/") for x in (*self.weights.layers, *self.weights.modules)
                 if f"/{x}".startswith(f"/{path}/" if path else "/") and x != path]  # fmt: skip
        if not named or not all(name.isdecimal() for name in named):
            return as_module(Other(f"calls '{path}', which is defined elsewhere"))
        made = [x for x in self._reached_calls(constructor) if callee(x)[:1].isupper()]
        kinds = {
            syntax.activation(callee(x), x, self.dialect) for x in made if syntax.is_activation(callee(x))
        }
        between = (kinds.pop() if len(kinds) == 1 else None) or Configured(path)
        items: list[Chain] = []
        for index in range(min(max(map(int, named)) + 1, _MOST_MODULES)):
            if join(path, str(index)) in self.weights.layers:
                items.append(as_module(Dense(join(path, str(index)))))
            else:  # of several modules without weights in a row, one is the activation
                items.append(
                    as_module(between)
                    if items[-1:] and items[-1].steps[:1] not in ((), (between,))
                    else as_module()
                )
        if not self.weights.modules and any(item.steps == (between,) for item in items):
            items.append(as_module(Other(f"fills '{path}' in a way that does not show how it ends")))
        return Container(tuple(items))

    def _reached_calls(self, constructor: ast.AST) -> list[ast.Call]:
        own = syntax.calls(constructor)
        called = {callee(call) for call in own}
        helpers = [x for x in self.tree.body if isinstance(x, syntax.Function) and x.name in called]
        return [*own, *(call for helper in helpers for call in syntax.calls(helper))]


def keras_steps(layer: ast.Call, dialect: str) -> list[Step]:
    """The activation that a Keras Dense or Activation layer is given."""
    place = 1 if callee(layer) == "Dense" else 0
    given = [*layer.args[place : place + 1], *(x.value for x in layer.keywords if x.arg == "activation")]
    match given:
        case [] | [ast.Constant(None | "linear")]:
            return []
        case [ast.Constant(str(name))] | [ast.Attribute(_, name)]:
            return [syntax.activation(name, None, dialect) or Configured(name)]
    return [Configured("activation")]
