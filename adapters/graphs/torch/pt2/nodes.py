"""Follows a program's nodes in order. One that cannot be exported matters only if an output needs it."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence

from .... import limits
from ....errors import RefusedError, ShapeError
from ....formats.containers.checkpoint import Data
from ....formats.containers.pt2_archive import DTYPES
from ....formats.weights.models import path_of
from ...flow.flow import ANY_BATCH, AcrossBatchError, Flow, UnsupportedError
from ..aten.table import CODES
from ..calls import Calls

_POSITIONAL = 1
_CHECKS = re.compile(r"_assert_|sym_constrain_range|_record_function_|record_stream")
_NOT_THE_AUTHORS = re.compile(r"/torch/(nn|_\w+|utils|distributions|fx|export)/|/adapters/live/")
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")
_ON_SIZES: dict[str, Callable[..., Data]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")},
    "pow": math.pow,
    "trunc": math.trunc,
    "floor": math.floor,
    "ceil": math.ceil,
    "sym_float": float,
    "sym_int": int,
    "sym_max": max,
    "sym_min": min,
    "sym_not": operator.not_,
    "sym_sqrt": math.sqrt,
    "_sym_sqrt": math.sqrt,
}


class Nodes:
    """`values` holds what each name stands for: a handle, a number, or the error that stopped it."""

    def __init__(self, calls: Calls, values: dict[str, Data], depth: int = 0) -> None:
        limits.NESTING.check(depth, "the program")
        self._calls, self._values, self._depth = calls, values, depth

    def run(self, graph: Data) -> None:
        limits.SCRIPT_STEPS.check(len(graph["nodes"]), "the program")
        for node in graph["nodes"]:
            self._calls.g.net.place = _module_path(node)
            try:
                result = self._node(node)
            except (UnsupportedError, ShapeError) as error:
                result = error
                if node["target"].split(".")[-2].endswith("_") and node["inputs"]:
                    self._calls.write(self.argument(node["inputs"][0]["arg"]), error)
            self._assign(node, result)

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
            case "as_floats":
                return [float(item) for item in value]
            case "as_scalar_type":
                return CODES.get(DTYPES.get(value, ""), -1)
            case "as_none" | "as_device" | "as_layout" | "as_memory_format":
                return None
            case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string" | "as_strings" | "as_graph":
                return value
        raise UnsupportedError(f"an argument of the kind `{kind}`")

    def _node(self, node: Data) -> Data:
        target = node["target"]
        if _CHECKS.search(target):
            return None
        arguments = [self.argument(x["arg"]) for x in node["inputs"] if x.get("kind") == _POSITIONAL]
        keywords = {
            x["name"]: self.argument(x["arg"]) for x in node["inputs"] if x.get("kind") != _POSITIONAL
        }
        if target.startswith("torch.ops.higher_order."):
            return self._wrapped(target.rpartition(".")[2], arguments)
        if not target.startswith("torch.ops."):
            return _on_sizes(target.rpartition(".")[2], arguments)
        library, name = target.split(".")[2:4]
        if name in ("sym_size", "sym_numel"):
            x = self._calls.now(arguments[0])
            if isinstance(x, Flow):
                return x.size(arguments[1]) if name == "sym_size" else math.prod(map(x.size, range(x.rank)))
            return x
        if library != "aten":
            raise UnsupportedError(f"the custom operator `{library}::{name}`")
        return self._calls.call(name, arguments, keywords)

    def _wrapped(self, name: str, arguments: Sequence[Data]) -> Data:
        """The body of a `with torch.no_grad()` or an autocast is a graph of its own."""
        if name not in _WRAPPERS:
            is_branch = name in ("cond", "while_loop")
            raise UnsupportedError(
                f"`torch.{name}`, a branch that depends on the data" if is_branch else f"`{name}`"
            )
        place = next(place for place, argument in enumerate(arguments) if isinstance(argument, dict))
        graph = arguments[place]["graph"]
        inner = Nodes(
            self._calls,
            dict(zip(map(_name, graph["inputs"]), arguments[place + 1 :], strict=True)),
            self._depth + 1,
        )
        inner.run(graph)
        results = [inner.argument(output) for output in graph["outputs"]]
        return results[0] if len(results) == 1 else results

    def _assign(self, node: Data, result: Data) -> None:
        outputs = node["outputs"]
        if len(outputs) == 1 and "as_tensors" in outputs[0]:
            outputs = [{"as_tensor": tensor} for tensor in outputs[0]["as_tensors"]]
        results = result if isinstance(result, list) else [result] * len(outputs)
        for output, value in zip(outputs, results, strict=True):
            if isinstance(value, RefusedError) and not hasattr(value, "__notes__"):
                value.add_note(_whereabouts(node))
            if "as_none" not in output:
                self._values[_name(output)] = value


def _name(argument: Data) -> str:
    (value,) = argument.values()
    return str(value.get("name") or value["as_name"])


def _on_sizes(name: str, operands: Sequence[Data]) -> Data:
    """Python's arithmetic. The batch's size may only be multiplied, divided out again, or compared."""
    for operand in operands:
        if isinstance(operand, RefusedError):
            return operand
    if name not in _ON_SIZES or not all(isinstance(x, int | float) and abs(x) < 1e30 for x in operands):
        raise UnsupportedError(f"`{name}` on sizes")
    result = _ON_SIZES[name](*operands)
    batches = [x for x in operands if x and x % ANY_BATCH == 0]
    is_ratio = len(batches) == 2 and name in ("floordiv", "mod")
    if batches and not isinstance(result, bool) and not is_ratio and result % ANY_BATCH:
        raise AcrossBatchError("a count")
    return result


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
