"""Reads a model's code as the steps that it applies to its input, without running it.

Only what a plain network needs is understood. Anything else becomes a step that matches no reading.
"""

from __future__ import annotations

import ast
import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from ..formats.weights.layers import Weights, join
from ..ir import ops
from . import syntax
from .syntax import DENSE, FORWARDS, callee, last_name, listed_layers

# These leave a row's numbers as they are, in evaluation.
_PASSIVE = re.compile(
    r"(?i)(alpha)?dropout\w*|identity|flatten|view|reshape|(un)?squeeze|contiguous|clone|detach|to|cpu|cuda"
    r"|float|double|type(_as)?|astype|(as_|float)?tensor|from_numpy|(as)?array|variable|atleast_2d"
)
_ABOUT_A_TENSOR = ("size", "dim", "shape", "ndim", "device", "dtype", "isinstance", "is_tensor")
_OPERATORS: Mapping[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_MOST_WORK = 20_000
_MOST_DEPTH = 12


class Dense(Struct, frozen=True):
    path: str


class Configured(Struct, frozen=True):
    """An activation that the code takes from a setting."""

    name: str


class Other(Struct, frozen=True):
    """Anything else that is done to the input. `text` follows "it"."""

    text: str


Step: TypeAlias = Dense | ops.Activation | Configured | Other


class Chain(Struct, frozen=True):
    """The input after these steps. As a module, it is one that applies them."""

    steps: tuple[Step, ...] = ()
    is_module: bool = False

    def then(self, *steps: Step) -> Chain:
        return Chain((*self.steps, *steps))


class _Object(Struct, frozen=True, eq=False):
    """An instance of a class of the user's."""

    node: ast.ClassDef
    path: str


class _Container(Struct, frozen=True):
    """A Sequential, a ModuleList or a list."""

    items: tuple[_Value, ...]


# A Chain, an _Object, a _Container, an int, a Configured for an unknown attribute, or None for the unknown.
_Value: TypeAlias = Any
_Names: TypeAlias = dict[str, _Value]


def results(node: ast.AST, tree: ast.Module, weights: Weights, path: str, turns: int) -> list[Chain]:
    """What the model returns. A loop over something that only a run would know takes `turns` turns."""
    reader = _Reader(tree, weights, turns)
    model: _Value
    if isinstance(node, ast.ClassDef) and "Sequential" not in map(last_name, node.bases):
        model = _Object(node, path)
    elif isinstance(node, ast.Call):
        model = reader.module(node, path, node)
    else:
        model = reader.as_stored(path, node)
    try:
        return _chains(reader.apply(model, Chain(), "its model"))
    except (_TooLongError, RecursionError):
        return [Chain((Other("is too long to be read"),))]


class _TooLongError(Exception):
    pass


def _module(*steps: Step) -> Chain:
    return Chain(steps, is_module=True)


def _chains(value: _Value) -> list[Chain]:
    """The tensors in a value."""
    if isinstance(value, _Container):
        return [chain for item in value.items for chain in _chains(item)]
    return [value] if isinstance(value, Chain) and not value.is_module else []


def _altered(values: Sequence[_Value], text: str) -> Chain | None:
    chains = [chain for value in values for chain in _chains(value)]
    return max(chains, key=lambda chain: len(chain.steps)).then(Other(text)) if chains else None


class _Reader:
    def __init__(self, tree: ast.Module, weights: Weights, turns: int) -> None:
        self.tree, self.weights, self.turns = tree, weights, turns
        self.dialect = weights.framework.dialect
        self.made: Counter[tuple[str, str]] = Counter()  # how Flax numbers the layers of a compact method
        self.work = self.depth = 0

    def module(self, made_by: ast.expr, path: str, constructor: ast.AST) -> _Value:
        """What an expression in a constructor makes. `path` is where its weights would be."""
        name = callee(made_by) if isinstance(made_by, ast.Call) else last_name(made_by)
        call = made_by if isinstance(made_by, ast.Call) else None
        if call and name in ("to", "cuda", "float") and isinstance(call.func, ast.Attribute):
            return self.module(call.func.value, path, constructor)
        if path in self.weights.layers:
            return _module(Dense(path), *self._built_in_activation(call))
        if call and (own := syntax.class_named(name, self.tree)):
            return _Object(own, path)
        if call and name == "Sequential" and (listed := listed_layers(call)) is not None:
            return _Container(tuple(self.module(x, join(path, k), constructor) for k, x in listed.items()))
        if self.weights.under(path) or f"{path}_0" in self.weights.layers:
            return self.as_stored(path, constructor)
        if syntax.is_activation(name) and not isinstance(made_by, ast.Name):
            return _module(syntax.activation(name, call, self.dialect) or Configured(name))
        if call and _PASSIVE.fullmatch(name):
            return _module()
        if isinstance(made_by, ast.Lambda) or (call and name[:1].isupper()):
            return _module(Other(f"applies {name or 'a lambda'}"))
        return Configured(path.rpartition("/")[2])

    def _built_in_activation(self, dense: ast.Call | None) -> list[Step]:
        if dense is None or self.weights.framework.name != "keras":
            return []
        return keras_steps(dense, self.dialect)

    def as_stored(self, path: str, constructor: ast.AST) -> _Value:
        """A container that is filled in a loop: the file's layers, and the code's one kind of activation."""
        if f"{path}_0" in self.weights.layers:
            numbered = (f"{path}_{index}" for index in range(len(self.weights.layers)))
            return _Container(tuple(_module(Dense(x)) for x in numbered if x in self.weights.layers))
        named = [x.removeprefix(path).strip("/") for x in (*self.weights.layers, *self.weights.modules)
                 if f"/{x}".startswith(f"/{path}/" if path else "/") and x != path]  # fmt: skip
        if not named or not all(name.isdecimal() for name in named):
            return _module(Other(f"calls '{path}', which is defined elsewhere"))
        made = [x for x in self._reached_calls(constructor) if callee(x)[:1].isupper()]
        kinds = {
            syntax.activation(callee(x), x, self.dialect) for x in made if syntax.is_activation(callee(x))
        }
        between = (kinds.pop() if len(kinds) == 1 else None) or Configured(path)
        items: list[Chain] = []
        for index in range(min(max(map(int, named)) + 1, _MOST_WORK)):
            if join(path, str(index)) in self.weights.layers:
                items.append(_module(Dense(join(path, str(index)))))
            else:  # of several modules without weights in a row, one is the activation
                items.append(
                    _module(between)
                    if items[-1:] and items[-1].steps[:1] not in ((), (between,))
                    else _module()
                )
        if not self.weights.modules and any(item.steps == (between,) for item in items):
            items.append(_module(Other(f"fills '{path}' in a way that does not show how it ends")))
        return _Container(tuple(items))

    def _reached_calls(self, constructor: ast.AST) -> list[ast.Call]:
        own = syntax.calls(constructor)
        called = {callee(call) for call in own}
        helpers = [x for x in self.tree.body if isinstance(x, syntax.Function) and x.name in called]
        return [*own, *(call for helper in helpers for call in syntax.calls(helper))]

    def apply(self, module: _Value, x: _Value, name: str) -> _Value:
        if not _chains(x):
            return None
        if not isinstance(x, Chain):
            return _altered([x], f"calls {name}")
        match module:
            case Chain(steps):
                return x.then(*steps)
            case Configured():
                return x.then(module)
            case _Container(items):
                for item in items:
                    x = self.apply(item, x, name)
                return x
            case _Object(node):
                defined = syntax.methods(node, self.tree)
                if forward := next((defined[each] for each in FORWARDS if each in defined), None):
                    return self._run(forward, module, [x])
                return x.then(Other("has no forward"))
        return x.then(Other(f"calls {name}"))

    def _run(self, method: syntax.Function, owner: _Object, arguments: list[_Value]) -> _Value:
        self.depth += 1
        if self.depth > _MOST_DEPTH:
            raise _TooLongError
        parameters = [each.arg for each in method.args.args]
        result = self._block(method.body, dict(zip(parameters, [owner, *arguments], strict=False)))
        self.depth -= 1
        return result

    def _block(self, statements: Sequence[ast.stmt], names: _Names) -> _Value:
        """What these statements return. A loop is written out in front of the rest."""
        queue: list[ast.stmt | tuple[ast.expr, _Value]] = list(reversed(statements))
        return self._continue(queue, names)

    def _continue(self, stack: list[ast.stmt | tuple[ast.expr, _Value]], names: _Names) -> _Value:
        while stack:
            match statement := stack.pop():
                case (target, item):
                    self._bind(target, item, names)
                case ast.Return(value):
                    return value and self._value(value, names)
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    self._bind(target, self._value(value, names), names)
                case ast.AugAssign(target, sign, value):
                    self._bind(target, self._value(ast.BinOp(target, sign, value), names), names)
                case ast.With(_, body):
                    stack += reversed(body)
                case ast.For(target, items, body):
                    for item in reversed(self._items(self._value(items, names))):
                        stack += [*reversed(body), (target, item)]
                case ast.If(test, body, other):
                    if not isinstance(holds := self._value(test, names), int):
                        return self._either(statement, stack, names)
                    stack += reversed(body if holds else other)
                case ast.Expr(ast.Call(ast.Attribute(ast.Name() as target, method)) as call) if (
                    method.endswith("_")
                ):
                    self._bind(target, self._value(call, names), names)
                case ast.Raise():
                    return None
                case ast.Expr(ast.Call() as call) if "inplace" in ast.unparse(call) or callee(call).endswith(
                    "_"
                ):
                    return _altered(list(names.values()), f"calls {callee(call)} in place")
                case ast.Expr() | ast.Assert() | ast.Pass():
                    pass
                case _:
                    return _altered(list(names.values()), "has control flow")
        return None

    def _either(
        self, branch: ast.If, rest: list[ast.stmt | tuple[ast.expr, _Value]], names: _Names
    ) -> _Value:
        """Where the test is not known, both ways must come to the same."""
        made, ends = self.made, []
        for block in (branch.body, branch.orelse):
            self.made = made.copy()
            ends.append(self._continue([*rest, *reversed(block)], dict(names)))
        first, second = ends
        if first is None or second is None or first == second:
            return first or second
        return _altered(ends, f"branches on `{ast.unparse(branch.test):.40}`")

    def _bind(self, target: ast.expr, value: _Value, names: _Names) -> None:
        match target:
            case ast.Name(name):
                names[name] = value
            case ast.Tuple(parts):
                is_known = isinstance(value, _Container) and len(value.items) == len(parts)
                items = value.items if is_known else [_altered([value], "takes a result apart")] * len(parts)
                for part, item in zip(parts, items, strict=True):
                    self._bind(part, item, names)
            case ast.Subscript(ast.Name(name)):
                names[name] = _altered([names.get(name), value], "writes into a tensor")

    def _items(self, value: _Value) -> tuple[_Value, ...]:
        return value.items if isinstance(value, _Container) else (None,) * self.turns

    def _value(self, node: ast.expr, names: _Names) -> _Value:
        self.work += 1
        if self.work > _MOST_WORK:
            raise _TooLongError
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
                return -number
            case ast.Name(name):
                return names.get(name)
            case ast.Tuple(items) | ast.List(items) | ast.Dict(_, items):
                return _Container(tuple(self._value(item, names) for item in items))
            case ast.Attribute(holder, name):
                return self._attribute(self._value(holder, names), name)
            case ast.Subscript(holder, index):
                return self._indexed(self._value(holder, names), index, names)
            case ast.Call():
                return self._call(node, names)
            case ast.IfExp(test, first, second):
                holds = self._value(test, names)
                if isinstance(holds, int):
                    return self._value(first if holds else second, names)
                if (value := self._value(first, names)) == self._value(second, names):
                    return value
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in _OPERATORS
            ):
                operands = self._value(left, names), self._value(right, names)
                if all(isinstance(operand, int) for operand in operands):
                    return _OPERATORS[type(sign)](*operands)
                return _altered(operands, f"computes `{ast.unparse(node):.40}`")
        parts = [self._value(x, names) for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]
        return _altered(parts, f"computes `{ast.unparse(node):.40}`")

    def _attribute(self, holder: _Value, name: str) -> _Value:
        if not isinstance(holder, _Object):
            if syntax.is_activation(name) and holder is None:
                return _module(syntax.activation(name, None, self.dialect) or Configured(name))
            return None if name in _ABOUT_A_TENSOR else _altered([holder], f"reads `{name}`")
        if name == "training":
            return False
        path = join(holder.path, name)
        assignments = syntax.assigned(holder.node, self.tree).get(name, [])
        modules = [self.module(made_by, path, holder.node) for made_by in assignments]
        if modules and all(module == modules[0] for module in modules[1:]):
            return modules[0]
        return self.as_stored(path, holder.node) if self.weights.under(path) else Configured(name)

    def _indexed(self, holder: _Value, index: ast.expr, names: _Names) -> _Value:
        if _chains(holder) and isinstance(holder, Chain):
            return holder.then(Other("takes a part of a tensor"))
        if isinstance(index, ast.Slice):
            bounds: list[_Value] = [
                bound and self._value(bound, names) for bound in (index.lower, index.upper)
            ]
            if not index.step and all(isinstance(bound, int | None) for bound in bounds):
                return _Container(self._items(holder)[bounds[0] : bounds[1]])
        elif isinstance(holder, _Container) and isinstance(place := self._value(index, names), int):
            return holder.items[place] if -len(holder.items) <= place < len(holder.items) else None
        return _altered([holder], "chooses among its results")

    def _call(self, call: ast.Call, names: _Names) -> _Value:
        name, function = callee(call), call.func
        holder = self._value(function.value, names) if isinstance(function, ast.Attribute) else None
        arguments = [self._value(x, names) for x in (*call.args, *(each.value for each in call.keywords))]
        is_method = bool(_chains(holder))
        tensors = [x for x in (holder, *arguments) if _chains(x)]
        if name in _ABOUT_A_TENSOR:
            return None
        if not tensors:
            return self._plain_call(call, arguments, names)
        if isinstance(holder, _Object) and name in (defined := syntax.methods(holder.node, self.tree)):
            return self._run(defined[name], holder, arguments)
        x = tensors[0]
        if isinstance(holder, _Object) or not name or (isinstance(function, ast.Name) and name in names):
            module = self._value(function, names)
            return self.apply(module, x if len(tensors) == 1 else _Container((*tensors,)), name or "a layer")
        if len(tensors) == 1 and isinstance(x, Chain):
            if syntax.is_activation(name):
                return x.then(
                    syntax.activation(name, call, self.dialect, skip=not is_method) or Configured(name)
                )
            if _PASSIVE.fullmatch(name) or (name == "Categorical" and "logits=" in ast.unparse(call)):
                return x
        return _altered(tensors, f"calls {name}")

    def _plain_call(self, call: ast.Call, arguments: list[_Value], names: _Names) -> _Value:
        """A call that no tensor goes into: one of Python's, or one that makes a module."""
        name = callee(call)
        if name == "len" and arguments:
            return len(self._items(arguments[0]))
        if name == "enumerate" and len(arguments) == 1:
            return _Container(tuple(map(_Container, enumerate(self._items(arguments[0])))))
        if name == "range" and arguments:
            bounds = [x if isinstance(x, int) else self.turns for x in arguments[:2]]
            return _Container(tuple(range(*bounds)[:_MOST_WORK]))
        owner = next((x for x in names.values() if isinstance(x, _Object)), None)
        if owner is None or not (name in DENSE or name[:1].isupper()):
            return Configured(name) if name == "getattr" else None
        stated = [
            x.value.value for x in call.keywords if x.arg == "name" and isinstance(x.value, ast.Constant)
        ]
        own_name = str(stated[0]) if stated else f"{name}_{self.made[owner.path, name]}"
        self.made[owner.path, name] += not stated
        return self.module(call, join(owner.path, own_name), owner.node)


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
