"""The two ONNX engines, behind one signature, and pinned to one thread so that errors are reproducible."""

import importlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..adapters.ir import tensor

if TYPE_CHECKING:
    from onnx import ModelProto

# Gives the named results for the named inputs.
Engine: TypeAlias = Callable[[Sequence[str], Mapping[str, tensor.Array]], Sequence[tensor.Array]]

_pin_lock = threading.Lock()
_pins: list[Any] = []


@cache
def _imported(name: str) -> Any:
    """On a thread that gets no signals.

    onnxruntime's native module turns Ctrl-C into an ImportError. In any import, Ctrl-C can leave Python's
    import lock held, and the other engine's import would then wait for ever.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(importlib.import_module, name, __package__).result()


def _onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return _imported("onnxruntime")


def _session(path: Path, maps_weights: bool = False, simplified: Path | None = None) -> Any:
    onnxruntime = _onnxruntime()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    settings.log_severity_level = 4  # errors arrive as exceptions
    if maps_weights:
        settings.add_session_config_entry("session.disable_prepacking", "1")
    if simplified:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        settings.optimized_model_filepath = str(simplified)
    return onnxruntime.InferenceSession(
        str(path), settings, providers=["CPUExecutionProvider"], enable_fallback=0
    )


def simplify(path: Path, result: Path) -> None:
    """Write the model with those of onnxruntime's optimisations that keep to standard operators."""
    _session(path, simplified=result)


def runtime_version() -> str:
    return str(_onnxruntime().__version__)


def runtime(path: Path, *, maps_weights: bool = False) -> Engine:
    """onnxruntime, with every optimisation that a user's session has.

    With `maps_weights`, external weights stay in their file and are not copied into another layout.
    """
    loaded = _session(path, maps_weights)
    return lambda names, inputs: loaded.run(list(names), dict(inputs))


def reference(proto: "ModelProto", folder: Path) -> Engine:
    """onnx's own evaluator. An external weight is mapped only while a node reads it."""
    from onnx import ModelProto, helper

    proto = ModelProto.FromString(proto.SerializeToString())
    external = {x.name: x for x in proto.graph.initializer if x.external_data}
    inside = [x for x in proto.graph.initializer if not x.external_data]
    proto.graph.ClearField("initializer")
    proto.graph.initializer.extend(inside)
    proto.graph.input.extend(
        helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in external.values()
    )
    evaluator = _imported("onnx.reference").ReferenceEvaluator(proto, new_ops=_imported(".kernels").KERNELS)

    copies: dict[str, tensor.Array] = {}

    def mapped(name: str) -> tensor.Array:
        """A weight inside the model's own file may not be aligned, and NumPy would copy it at each use."""
        if name in copies:
            return copies[name]
        place = {entry.key: entry.value for entry in external[name].external_data}
        dtype = helper.tensor_dtype_to_np_dtype(external[name].data_type)
        shape = tuple(external[name].dims)
        weight = np.asarray(np.memmap(folder / place["location"], dtype, "r", int(place["offset"]), shape))
        if not weight.flags.aligned:
            weight = copies[name] = weight.copy()
        return weight

    last_readers = {name: node for node in evaluator.rt_nodes_ for name in node.input}
    # A loop's body may read any value from outside it.
    is_freed = not any(node.need_context() for node in evaluator.rt_nodes_)

    def run(names: Sequence[str], inputs: Mapping[str, tensor.Array]) -> Any:
        """As the evaluator's own `run`, which would keep every value that it computes."""
        stored = {"": None, **evaluator.rt_inits_, **inputs}
        results: dict[str, Any] = dict(stored)
        with np.errstate(all="ignore"):
            for node in evaluator.rt_nodes_:
                needed = external if node.need_context() else external.keys() & node.input
                results |= {name: mapped(name) for name in needed if name not in results}
                context = {"context": results} if node.need_context() else {}
                results |= zip(
                    node.output, node.run(*(results[name] for name in node.input), **context), strict=False
                )
                for name in set(node.input) if is_freed else ():
                    if last_readers[name] is node and name not in stored and name not in names:
                        del results[name]
        return [results[name] for name in names]

    return run


def in_turns(
    run: Callable[[dict[str, tensor.Array]], Mapping[str, tensor.Array]],
    feeds: Mapping[str, tensor.Array],
    size: int,
) -> dict[str, tensor.Array]:
    """Run [time, batch, ...] inputs `size` rows at a time. The last turn is filled up with the first rows."""
    total = next(iter(feeds.values())).shape[1]
    parts = [
        run({name: x[:, np.arange(start, start + size) % total] for name, x in feeds.items()})
        for start in range(0, total, size)
    ]
    return {name: np.concatenate([part[name] for part in parts], 1)[:, :total] for name in parts[0]}


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold NumPy's BLAS to one thread until the last of any concurrent callers leaves."""
    if os.environ.get("OPENBLAS_NUM_THREADS") == os.environ.get("MKL_NUM_THREADS") == "1":
        yield  # as the command line sets them; finding the libraries would only cost time
        return
    with _pin_lock:
        _pins.append(_pins[0] if _pins else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _pin_lock:
            limit = _pins.pop()
            if not _pins:
                limit.restore_original_limits()
