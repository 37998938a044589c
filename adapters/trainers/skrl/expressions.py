"""The Python expressions in a skrl config, such as `2 * tanh(ACTIONS)`. They are parsed and never run."""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ... import ir
from ...errors import UnsupportedError
from ...ir import activations, ops
from ...ir.formulas import views
from .. import parts

# The activations that skrl knows by name. In a list of layers, it silently skips any other.
ACTIVATIONS = ("elu", "leaky_relu", "relu", "selu", "sigmoid", "softmax", "softplus", "softsign", "tanh")
_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_RISING = ("elu", "leaky_relu", "selu", "sigmoid", "softmax", "softplus", "softsign", "tanh")


@contextmanager
def refusing(kind: str, text: str, source: str) -> Iterator[None]:
    """Refuse the whole expression by name, whichever part of it is not read."""
    try:
        yield
    except UnsupportedError:
        raise parts.unknown(kind, text, source) from None


def parse(text: str) -> ast.expr:
    try:
        return ast.parse(text.replace("Shape.", "").strip(), mode="eval").body
    except SyntaxError as error:
        raise UnsupportedError from error


def names(node: ast.expr) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def output_steps(node: ast.expr, variable: str) -> list[ir.Step]:
    """What an output expression does to its one variable, innermost first."""
    match node:
        case ast.Name(name) if name == variable:
            return []
        case ast.UnaryOp(ast.USub(), inner):
            return [*output_steps(inner, variable), _scaled(-1)]
        case ast.Call(function, [inner], []):
            activation = _activation(function)
            return [*output_steps(inner, variable), ir.Step(f"{activation.kind} of the output", activation)]
        case ast.Call(function, [inner, *bounds], keywords) if _is_clamp(function):
            return [*output_steps(inner, variable), _clamped(bounds, keywords)]
        case ast.BinOp(left, operation, right) if variable in names(left):
            return [*output_steps(left, variable), _then(operation, _number(right))]
        case ast.BinOp(left, ast.Add() | ast.Mult() as operation, right):
            return [*output_steps(right, variable), _then(operation, _number(left))]
        case ast.BinOp(left, ast.Sub(), right):
            return [*output_steps(right, variable), _scaled(-1), _shifted(_number(left))]
    raise UnsupportedError


def keeps_order(step: ir.Step) -> bool:
    """Whether the best of several scores is still the best after this step."""
    if isinstance(step.op, ops.Scale):
        factor = step.constants[1].constant
        return bool(factor and factor.read() > 0)
    return isinstance(step.op, ops.Activation) and step.op.kind in _RISING


def evaluate_input(node: ast.expr, values: Mapping[str, ir.Value]) -> ir.Value:
    """A block's input: named values, joined, permuted, cut to some columns, or combined elementwise."""
    match node:
        case ast.Name(name) if name in values:
            return values[name]
        case ast.Call(ast.Name("concatenate"), [ast.List(items) | ast.Tuple(items)], []):
            return views.concat([evaluate_input(item, values) for item in items], 1)
        case ast.Call(ast.Name("permute"), [inner, ast.List(axes) | ast.Tuple(axes)], []):
            if axes and _number(axes[0]) == 0:
                return views.permute(evaluate_input(inner, values), [int(_number(axis)) for axis in axes])
        case ast.Call(ast.Name() as function, [inner], []):
            return ir.apply(_activation(function), evaluate_input(inner, values))
        case ast.Subscript(inner, ast.Tuple([ast.Slice(None, None, None), ast.Slice(start, stop, None)])):
            first, last = (int(_number(end)) if end else None for end in (start, stop))
            return views.cut(evaluate_input(inner, values), 1, first or 0, last)
        case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
            sides = (evaluate_input(side, values) for side in (left, right))
            combined: ir.Value = _ARITHMETIC[type(operation)](*sides)
            return combined
    raise UnsupportedError


def _activation(function: ast.expr) -> ops.Activation:
    module, _, name = ast.unparse(function).rpartition(".")
    if not module and name.lower() in ACTIVATIONS:
        return activations.make(name.lower())
    is_torch = module in ("torch", "nn.functional", "torch.nn.functional")
    if is_torch and (activation := activations.lookup(name)):
        return activation
    raise UnsupportedError


def _is_clamp(function: ast.expr) -> bool:
    return ast.unparse(function) in ("torch.clamp", "torch.clip")


def _clamped(bounds: list[ast.expr], keywords: list[ast.keyword]) -> ir.Step:
    given = dict(zip(("min", "max"), bounds, strict=False)) | {str(k.arg): k.value for k in keywords}
    if given.keys() != {"min", "max"}:
        raise UnsupportedError
    low, high = _number(given["min"]), _number(given["max"])
    return ir.Step(f"clamping of the output to [{low:g}, {high:g}]", activations.make("hard_tanh", low, high))


def _then(operation: ast.operator, number: float) -> ir.Step:
    match operation:
        case ast.Add():
            return _shifted(number)
        case ast.Sub():
            return _shifted(-number)
        case ast.Mult():
            return _scaled(number)
        case ast.Div() if number:
            return _scaled(1 / number)
    raise UnsupportedError


def _scaled(factor: float) -> ir.Step:
    return parts.scaling(f"multiplication of the output by {factor:g}", factor)


def _shifted(shift: float) -> ir.Step:
    return parts.scaling(f"addition of {shift:g} to the output", shift=shift)


def _number(node: ast.expr) -> float:
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.Attribute(ast.Name("torch"), "pi"):
            return math.pi
        case ast.UnaryOp(ast.USub(), inner):
            return -_number(inner)
        case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
            return float(_ARITHMETIC[type(operation)](_number(left), _number(right)))
    raise UnsupportedError
