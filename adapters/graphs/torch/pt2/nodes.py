"""Follows a program's nodes in order. One that cannot be exported matters only if an output needs it."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial

from .... import limits
from ....errors import OpenSizeError, RefusedError, ShapeError, UnsupportedError
from ....formats.containers.checkpoint import Data
from ....formats.containers.pt2_archive import DTYPES
from ....formats.weights.models import path_of
from ....ir import Value, as_value, dtypes, loops, shapes, sizes
from ....ir.formulas import arithmetic, views
from ... import refusals, state
from ..aten.table import CODES, TrainingModeError
from ..calls import Calls, Handle
from . import scalars, signature
from .scalars import Real, Truth

_POSITIONAL = 1
# The archive's memory formats that are contiguous, or left as they are, in torch's own codes.
_MEMORY_FORMATS = {1: 0, 4: None}
_CHECKS = re.compile(r"_assert_|sym_constrain_range|_record_function_|record_stream")
_NOT_THE_AUTHORS = re.compile(r"/torch/(nn|_\w+|utils|distributions|fx|export)/|/adapters/live/")
# The library of the operators that a live model is traced with, where torch cannot trace its own.
STAND_INS = "ckpt2onnx"
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")


class Nodes:
    """`values` holds what each name stands for: a handle, a number, or the error that stopped it."""

    def __init__(self, calls: Calls, graph: Data, values: dict[str, Data], depth: int = 0) -> None:
        limits.NESTING.check(depth, "the program")
        self._calls, self._graph, self._depth = calls, graph, depth
        self._source = calls.scope.net.weights.name
        self._values: dict[str, Data] = {}
        for name, value in values.items():
            self._bind(name, value)

    def run(self) -> None:
        limits.SCRIPT_STEPS.check(len(self._graph["nodes"]), "the program")
        for node in self._graph["nodes"]:
            try:
                result = self._node(node)
            except TrainingModeError as error:
                raise error.refusal(self._source, _module_path(node)) from error
            except (UnsupportedError, ShapeError) as error:
                result = error
                self._spoil(node, error)
            self._assign(node, result)

    def _spoil(self, node: Data, error: RefusedError) -> None:
        """Whatever a failed node may have written to. One without a result is there only to write."""
        is_in_place = node["target"].split(".")[-2].endswith("_")
        has_result = any("as_none" not in output for output in node["outputs"])
        for place, x in enumerate(node["inputs"]):
            is_written = not has_result or (is_in_place and not place) or x.get("name") == "out"
            if is_written and x["arg"].keys() & {"as_tensor", "as_tensors"}:
                tensors = self.argument(x["arg"])
                for handle in tensors if isinstance(tensors, list) else [tensors]:
                    self._calls.write(handle, error)
        if not hasattr(error, "__notes__"):
            error.add_note(_whereabouts(node))

    def argument(self, argument: Data) -> Data:
        ((kind, value),) = argument.items()
        match kind:
            case "as_tensor" | "as_custom_obj":
                return self._values[value["name"]]
            case "as_name":
                return self._values[value]
            case "as_tensors":
                return [self._values[tensor["name"]] for tensor in value]
            case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
                return self.argument(value)
            case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors":
                return [self.argument(item) for item in value]
            case "as_float":
                return float(value)  # infinity is written as text
            case "as_complex":
                return complex(float(value["real"]), float(value["imag"]))
            case "as_floats":
                return [float(item) for item in value]
            case "as_scalar_type":
                return CODES.get(DTYPES.get(value, ""), -1)
            case "as_memory_format":
                return _MEMORY_FORMATS.get(value, value)
            case "as_none" | "as_device" | "as_layout":
                return None
            case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string" | "as_strings" | "as_graph":
                return value
        raise UnsupportedError(f"an argument of the kind `{kind}`")

    def _node(self, node: Data) -> Data:
        target = node["target"]
        if "._assert_scalar." in target:
            return self._require(self.argument(node["inputs"][0]["arg"]))
        if _CHECKS.search(target):
            return None
        arguments = [self.argument(x["arg"]) for x in node["inputs"] if x.get("kind") == _POSITIONAL]
        keywords = {
            x["name"]: self.argument(x["arg"]) for x in node["inputs"] if x.get("kind") != _POSITIONAL
        }
        if target.startswith("torch.ops.higher_order."):
            return self._higher_order(target.rpartition(".")[2], arguments)
        if not target.startswith("torch.ops."):
            return self._on_sizes(target.rpartition(".")[2], arguments)
        library, name = target.split(".")[2:4]
        if name in ("sym_size", "sym_numel"):
            x = self._calls.shaped_like(arguments[0])
            if isinstance(x, Value):
                return x.size(arguments[1]) if name == "sym_size" else sizes.product(x.shape)
            return x
        if library == STAND_INS:
            name, arguments = _stood_for(name, arguments)
        elif library != "aten":
            raise UnsupportedError(f"the custom operator `{library}::{name}`")
        is_wide = keywords.get("dtype") == CODES["float64"] or any(
            isinstance(x, Handle) and x.computed_as == "float64" for x in arguments
        )

        def plain(x: Data) -> Data:
            """A Python float leaves the dtype of a tensor as it is."""
            if isinstance(x, Truth):
                return UnsupportedError("a comparison of dynamic sizes as an argument")
            if isinstance(x, Real):
                return x.as_value("float64" if is_wide else "float32")
            return list(map(plain, x)) if isinstance(x, list) else x

        return self._calls.call(name, plain(arguments), {key: plain(x) for key, x in keywords.items()})

    def _on_sizes(self, function: str, operands: Sequence[Data]) -> Data:
        if errors := [x for x in operands if isinstance(x, RefusedError)]:
            return errors[0]
        with shapes.assumptions() as assumed:
            result = scalars.compute(function, operands)
        self._calls.scope.net.conditions += assumed
        return result

    def _require(self, claim: Data) -> None:
        """What the program asserts of its sizes becomes a condition. What it asserts of its data does not."""
        if isinstance(claim, OpenSizeError):
            raise refusals.refusal(self._source, claim) from claim
        if isinstance(claim, bool | Truth):
            conditions = scalars.needed(scalars.truth(claim).holds)
            if any(condition.verdict() is False for condition in conditions):
                raise RefusedError(
                    f"the sizes of the inputs break a condition under which {self._source} "
                    "was recorded. Give --input other sizes, or export the program again at these."
                )
            self._calls.scope.net.conditions += conditions

    def _higher_order(self, name: str, arguments: Sequence[Data]) -> Data:
        """Branches, loops and the body of a `with torch.no_grad()` or an autocast are graphs of their own."""
        if name in _WRAPPERS:
            place = next(place for place, argument in enumerate(arguments) if isinstance(argument, dict))
            results = self._body(arguments[place], arguments[place + 1 :])
        elif name == "cond":
            results = self._cond(*arguments)
        elif name == "while_loop":
            results = self._while_loop(*arguments)
        else:
            raise UnsupportedError(f"`{name}`")
        return results[0] if len(results) == 1 else results

    def _body(self, body: Data, arguments: Sequence[Data]) -> list[Data]:
        graph = body["graph"]
        given = dict(zip(map(_name, graph["inputs"]), arguments, strict=True))
        inner = Nodes(self._calls, graph, given, self._depth + 1)
        inner.run()
        return [inner.argument(output) for output in graph["outputs"]]

    def _cond(self, test: Data, if_true: Data, if_false: Data, operands: Sequence[Data]) -> list[Data]:
        """Both sides are computed, and one is chosen."""
        if isinstance(test, bool):
            return self._body(if_true if test else if_false, operands)
        chooses = views.reshape(test.as_value() if isinstance(test, Truth) else self._value(test), [])
        sides = zip(self._body(if_true, operands), self._body(if_false, operands), strict=True)
        pairs = [(self._value(a), self._value(b)) for a, b in sides]
        if any(a.shape != b.shape for a, b in pairs):
            raise UnsupportedError("a `torch.cond` whose sides differ in shape")
        return [self._calls.handle(arithmetic.where(chooses, *pair)) for pair in pairs]

    def _while_loop(
        self, test: Data, step: Data, starts: Sequence[Data], held: Sequence[Data] = ()
    ) -> list[Data]:
        def run(body: Data, *carries: Value) -> list[Value]:
            return list(map(self._value, self._body(body, [*map(self._calls.handle, carries), *held])))

        if not all(isinstance(x, Handle | RefusedError) for x in starts):
            raise UnsupportedError("a `while_loop` that carries a Python number")
        ends = loops.while_loop(
            lambda *x: views.reshape(run(test, *x)[0], []), partial(run, step), list(map(self._value, starts))
        )
        return list(map(self._calls.handle, ends))

    def _value(self, x: Data) -> Value:
        return as_value(state.value_of(self._calls.now(x)))

    def _assign(self, node: Data, result: Data) -> None:
        outputs = node["outputs"]
        if len(outputs) == 1 and "as_tensors" in outputs[0]:
            outputs = [{"as_tensor": tensor} for tensor in outputs[0]["as_tensors"]]
        results = result if isinstance(result, list) else [result] * len(outputs)
        for output, value in zip(outputs, results, strict=True):
            if isinstance(value, RefusedError) and not hasattr(value, "__notes__"):
                value.add_note(_whereabouts(node))
            if "as_none" not in output:
                self._bind(_name(output), value)

    def _bind(self, name: str, value: Data) -> None:
        """The program knows each tensor's dtype and strides, which decide what shares its memory."""
        self._values[name] = value
        meta = self._graph["tensor_values"].get(name)
        if isinstance(value, Handle) and meta and meta["dtype"] in DTYPES:
            value.dtype, value.is_contiguous = DTYPES[meta["dtype"]], _is_contiguous(meta)
            if isinstance(value.content, Value) and not value.base:  # torch's default dtype may be float64
                value.computed_as = dtypes.of(value.dtype)
                value.content = as_value(value.content, value.computed_as)


def _stood_for(name: str, arguments: list[Data]) -> tuple[str, list[Data]]:
    """The aten call.

    A stand-in takes the batch's size last, and the one for recurrent layers their name first.
    """
    if name == "packed_rnn":
        return arguments[0], arguments[1:]
    return f"_{name}", arguments[:-1]


def _name(argument: Data) -> str:
    (value,) = argument.values()
    return str(value.get("name") or value["as_name"])


def _is_contiguous(meta: Data) -> bool:
    shape, strides = (list(map(signature.as_traced, meta[key])) for key in ("sizes", "strides"))
    if None in shape:
        return False
    return all(
        n == 1 or step == math.prod(shape[axis + 1 :])
        for axis, (n, step) in enumerate(zip(shape, strides, strict=True))
    )


def _module_path(node: Data) -> str:
    innermost = node.get("metadata", {}).get("nn_module_stack", "").rpartition(";")[2]
    return path_of((innermost.split(",")[1],)) if "," in innermost else ""


def _whereabouts(node: Mapping[str, Data]) -> str:
    """The module that a node belongs to, and the last line of the author's own code on the way to it."""
    trace = node.get("metadata", {}).get("stack_trace", "").replace("\\", "/")
    frames = [
        frame
        for frame in re.findall(r'File "([^"]*)", line (\d+)', trace)
        if not _NOT_THE_AUTHORS.search(frame[0])
    ]
    module = f"in '{path}'" if (path := _module_path(node)) else "in its forward"
    return f"{module} ({frames[-1][0].rpartition('/')[2]}, line {frames[-1][1]})" if frames else module
