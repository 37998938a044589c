"""Reads a model's code as the steps that it applies to its input, without running it.

Only what a plain network needs is understood. Anything else becomes a step that matches no reading.
"""

from __future__ import annotations

import ast
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from ..formats.weights.layers import Weights, join
from . import syntax
from .chains import Chain, Configured, Container, Instance, Other, Value, altered, as_module, chains_in
from .constructors import PASSIVE, Modules
from .syntax import DENSE, FORWARDS, callee, last_name

_ABOUT_A_TENSOR = ("size", "dim", "shape", "ndim", "device", "dtype", "isinstance", "is_tensor")
_OPERATORS: Mapping[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_MOST_WORK = 20_000
_MOST_DEPTH = 12


_Names: TypeAlias = dict[str, Value]


def results(node: ast.AST, tree: ast.Module, weights: Weights, path: str, turns: int) -> list[Chain]:
    """What the model returns. A loop over something that only a run would know takes `turns` turns."""
    reader = _Reader(tree, weights, turns)
    model: Value
    if isinstance(node, ast.ClassDef) and "Sequential" not in map(last_name, node.bases):
        model = Instance(node, path)
    elif isinstance(node, ast.Call):
        model = reader.modules.made(node, path, node)
    else:
        model = reader.modules.as_stored(path, node)
    try:
        return chains_in(reader.apply(model, Chain(), "its model"))
    except (_TooLongError, RecursionError):
        return [Chain((Other("is too long to be read"),))]


class _TooLongError(Exception):
    pass


class _Reader:
    def __init__(self, tree: ast.Module, weights: Weights, turns: int) -> None:
        self.tree, self.weights, self.turns = tree, weights, turns
        self.dialect = weights.framework.dialect
        self.numbered: Counter[tuple[str, str]] = Counter()  # the layers of Flax's compact methods
        self.modules = Modules(tree, weights)
        self.work = self.depth = 0

    def apply(self, module: Value, x: Value, name: str) -> Value:
        if not chains_in(x):
            return None
        if not isinstance(x, Chain):
            return altered([x], f"calls {name}")
        match module:
            case Chain(steps):
                return x.then(*steps)
            case Configured():
                return x.then(module)
            case Container(items):
                for item in items:
                    x = self.apply(item, x, name)
                return x
            case Instance(node):
                defined = syntax.methods(node, self.tree)
                if forward := next((defined[each] for each in FORWARDS if each in defined), None):
                    return self._run(forward, module, [x])
                return x.then(Other("has no forward"))
        return x.then(Other(f"calls {name}"))

    def _run(self, method: syntax.Function, owner: Instance, arguments: list[Value]) -> Value:
        self.depth += 1
        if self.depth > _MOST_DEPTH:
            raise _TooLongError
        parameters = [each.arg for each in method.args.args]
        result = self._block(method.body, dict(zip(parameters, [owner, *arguments], strict=False)))
        self.depth -= 1
        return result

    def _block(self, statements: Sequence[ast.stmt], names: _Names) -> Value:
        """What these statements return. A loop is written out in front of the rest."""
        queue: list[ast.stmt | tuple[ast.expr, Value]] = list(reversed(statements))
        return self._continue(queue, names)

    def _continue(self, stack: list[ast.stmt | tuple[ast.expr, Value]], names: _Names) -> Value:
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
                    return altered(list(names.values()), f"calls {callee(call)} in place")
                case ast.Expr() | ast.Assert() | ast.Pass():
                    pass
                case _:
                    return altered(list(names.values()), "has control flow")
        return None

    def _either(self, branch: ast.If, rest: list[ast.stmt | tuple[ast.expr, Value]], names: _Names) -> Value:
        """Where the test is not known, both ways must come to the same."""
        before, ends = self.numbered, []
        for block in (branch.body, branch.orelse):
            self.numbered = before.copy()
            ends.append(self._continue([*rest, *reversed(block)], dict(names)))
        first, second = ends
        if first is None or second is None or first == second:
            return first or second
        return altered(ends, f"branches on `{ast.unparse(branch.test):.40}`")

    def _bind(self, target: ast.expr, value: Value, names: _Names) -> None:
        match target:
            case ast.Name(name):
                names[name] = value
            case ast.Tuple(parts):
                is_known = isinstance(value, Container) and len(value.items) == len(parts)
                items = value.items if is_known else [altered([value], "takes a result apart")] * len(parts)
                for part, item in zip(parts, items, strict=True):
                    self._bind(part, item, names)
            case ast.Subscript(ast.Name(name)):
                names[name] = altered([names.get(name), value], "writes into a tensor")

    def _items(self, value: Value) -> tuple[Value, ...]:
        return value.items if isinstance(value, Container) else (None,) * self.turns

    def _value(self, node: ast.expr, names: _Names) -> Value:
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
                return Container(tuple(self._value(item, names) for item in items))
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
                return altered(operands, f"computes `{ast.unparse(node):.40}`")
        parts = [self._value(x, names) for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]
        return altered(parts, f"computes `{ast.unparse(node):.40}`")

    def _attribute(self, holder: Value, name: str) -> Value:
        if not isinstance(holder, Instance):
            if syntax.is_activation(name) and holder is None:
                return as_module(syntax.activation(name, None, self.dialect) or Configured(name))
            return None if name in _ABOUT_A_TENSOR else altered([holder], f"reads `{name}`")
        if name == "training":
            return False
        path = join(holder.path, name)
        assignments = syntax.assigned(holder.node, self.tree).get(name, [])
        modules = [self.modules.made(made_by, path, holder.node) for made_by in assignments]
        if modules and all(module == modules[0] for module in modules[1:]):
            return modules[0]
        return self.modules.as_stored(path, holder.node) if self.weights.under(path) else Configured(name)

    def _indexed(self, holder: Value, index: ast.expr, names: _Names) -> Value:
        if chains_in(holder) and isinstance(holder, Chain):
            return holder.then(Other("takes a part of a tensor"))
        if isinstance(index, ast.Slice):
            bounds: list[Value] = [
                bound and self._value(bound, names) for bound in (index.lower, index.upper)
            ]
            if not index.step and all(isinstance(bound, int | None) for bound in bounds):
                return Container(self._items(holder)[bounds[0] : bounds[1]])
        elif isinstance(holder, Container) and isinstance(place := self._value(index, names), int):
            return holder.items[place] if -len(holder.items) <= place < len(holder.items) else None
        return altered([holder], "chooses among its results")

    def _call(self, call: ast.Call, names: _Names) -> Value:
        name, function = callee(call), call.func
        holder = self._value(function.value, names) if isinstance(function, ast.Attribute) else None
        arguments = [self._value(x, names) for x in (*call.args, *(each.value for each in call.keywords))]
        is_method = bool(chains_in(holder))
        tensors = [x for x in (holder, *arguments) if chains_in(x)]
        if name in _ABOUT_A_TENSOR:
            return None
        if not tensors:
            return self._plain_call(call, arguments, names)
        if isinstance(holder, Instance) and name in (defined := syntax.methods(holder.node, self.tree)):
            return self._run(defined[name], holder, arguments)
        x = tensors[0]
        if isinstance(holder, Instance) or not name or (isinstance(function, ast.Name) and name in names):
            module = self._value(function, names)
            return self.apply(module, x if len(tensors) == 1 else Container((*tensors,)), name or "a layer")
        if len(tensors) == 1 and isinstance(x, Chain):
            if syntax.is_activation(name):
                return x.then(
                    syntax.activation(name, call, self.dialect, skip=not is_method) or Configured(name)
                )
            if PASSIVE.fullmatch(name) or (name == "Categorical" and "logits=" in ast.unparse(call)):
                return x
        return altered(tensors, f"calls {name}")

    def _plain_call(self, call: ast.Call, arguments: list[Value], names: _Names) -> Value:
        """A call that no tensor goes into: one of Python's, or one that makes a module."""
        name = callee(call)
        if name == "len" and arguments:
            return len(self._items(arguments[0]))
        if name == "enumerate" and len(arguments) == 1:
            return Container(tuple(map(Container, enumerate(self._items(arguments[0])))))
        if name == "range" and arguments:
            bounds = [x if isinstance(x, int) else self.turns for x in arguments[:2]]
            return Container(tuple(range(*bounds)[:_MOST_WORK]))
        owner = next((x for x in names.values() if isinstance(x, Instance)), None)
        if owner is None or not (name in DENSE or name[:1].isupper()):
            return Configured(name) if name == "getattr" else None
        stated = [
            x.value.value for x in call.keywords if x.arg == "name" and isinstance(x.value, ast.Constant)
        ]
        own_name = str(stated[0]) if stated else f"{name}_{self.numbered[owner.path, name]}"
        self.numbered[owner.path, name] += not stated
        return self.modules.made(call, join(owner.path, own_name), owner.node)
