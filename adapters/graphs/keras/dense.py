"""Dense layers and tables, and the low-rank updates that Keras can add to any kernel."""

from ...formats.containers.checkpoint import Data
from ...ir import ops
from ...spec import spec
from ..flow import arithmetic, products
from ..flow.flow import Flow
from . import activations
from .call import Call, Table
from .formulas import add, multiply


def with_lora(call: Call, name: str, rank: int | None, alpha: float | None) -> Flow:
    """A kernel with its update. A .keras file has merged the two already."""
    g, kernel = call.g, call.stored(name)
    if not rank or not (first := call.optional(f"lora_{name}_a")):
        return kernel
    update = products.matmul(g, first, call.stored(f"lora_{name}_b"))
    return add(g, kernel, multiply(g, update, (rank if alpha is None else alpha) / rank))


def kernel_and_bias(call: Call, lora_rank: int | None, lora_alpha: float | None) -> str | dict[str, str]:
    if not lora_rank:
        return call.weights()
    return call.g.weights(weight=with_lora(call, "kernel", lora_rank, lora_alpha), bias=call.optional("bias"))


def dense(
    call: Call,
    inputs: Flow,
    activation: Data = None,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
) -> Flow:
    x, _ = arithmetic.along(call.g, inputs, [-1], "a product")
    y = call.g.add(spec.Dense(weights=kernel_and_bias(call, lora_rank, lora_alpha)), x)
    return activations.apply(call, y, activation)


def einsum_dense(
    call: Call,
    inputs: Flow,
    equation: str,
    activation: Data = None,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
) -> Flow:
    y = products.einsum(call.g, equation, [inputs, with_lora(call, "kernel", lora_rank, lora_alpha)])
    if bias := call.optional("bias"):
        y = add(call.g, y, bias)
    return activations.apply(call, y, activation)


def embedding(
    call: Call,
    inputs: Flow,
    mask_zero: bool = False,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
) -> Flow:
    g = call.g
    rows, tokens = with_lora(call, "embeddings", lora_rank, lora_alpha), inputs
    if not isinstance(inputs.value.op, ops.Input) or inputs.value.dtype == "float32":
        # Nothing else keeps tokens that the graph computes inside the table.
        tokens = arithmetic.cast(g, arithmetic.clip(g, inputs, 0.0, rows.size(0) - 1.0), "int")
    table = g.weights(weight=rows)
    y = g.add(spec.Embedding(weights=table), tokens)
    return call.masked(y, arithmetic.compare(g, "not_equal", inputs, 0) if mask_zero else None)


LAYERS: Table = {"Dense": dense, "EinsumDense": einsum_dense, "Embedding": embedding}
