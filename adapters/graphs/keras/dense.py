"""Dense layers and tables, and the low-rank updates that Keras can add to any kernel."""

from ...formats.containers.checkpoint import Data
from ...ir import Value, ops
from ...ir.formulas import arithmetic, indexing, products
from . import activations
from .call import Call, Masked, Table


def with_lora(call: Call, name: str, rank: int | None, alpha: float | None) -> Value:
    """A kernel with its update. A .keras file has merged the two already."""
    kernel = call.stored(name)
    if not rank or not (first := call.optional(f"lora_{name}_a")):
        return kernel
    update = products.matmul(first, call.stored(f"lora_{name}_b"))
    return kernel + update * ((rank if alpha is None else alpha) / rank)


def dense(
    call: Call,
    inputs: Value,
    activation: Data = None,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
) -> Value:
    kernel = with_lora(call, "kernel", lora_rank, lora_alpha)
    return activations.apply(
        call, products.dense(inputs, kernel, call.optional("bias"), "in_out"), activation
    )


def einsum_dense(
    call: Call,
    inputs: Value,
    equation: str,
    activation: Data = None,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
) -> Value:
    y = products.einsum(equation, [inputs, with_lora(call, "kernel", lora_rank, lora_alpha)])
    if bias := call.optional("bias"):
        y = y + bias
    return activations.apply(call, y, activation)


def embedding(
    call: Call,
    inputs: Value,
    mask_zero: bool = False,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
) -> Masked:
    """A negative token counts from the table's end, as on JAX."""
    rows, port = with_lora(call, "embeddings", lora_rank, lora_alpha), inputs
    while isinstance(port.op, ops.Cast) and port.dtype in ("int32", "float32"):
        port = port.node.inputs[0]
    if isinstance(port.op, ops.Input) and port.dtype == "int64":  # those casts change no token
        inputs = tokens = port
    else:
        # Nothing else keeps tokens that the graph computes inside the table.
        tokens = inputs if inputs.is_float else arithmetic.cast(inputs, "int64")
        tokens = arithmetic.cast(arithmetic.clip(tokens, -rows.size(0), rows.size(0) - 1), "int64")
    return Masked(
        indexing.take(rows, 0, tokens), arithmetic.compare("not_equal", inputs, 0) if mask_zero else None
    )


LAYERS: Table = {"Dense": dense, "EinsumDense": einsum_dense, "Embedding": embedding}
