"""Recognises an LSTM, a GRU or a plain RNN in the body of a scan, whose length can then stay open."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from ...ir import Size, ops, shapes
from .patterns import Found, Pattern, anything, op
from .program import Equation
from .terms import Term, expanded, numbers, reshaped

# A sum of products: the [in, out] matrix by which each term is multiplied, and under None the bias.
Affine: TypeAlias = Mapping[Term | None, Term]


def _gate(name: str) -> Pattern:
    return op("logistic", anything(name))


_h, _c, _z, _r = anything("h"), anything("c"), _gate("z"), _gate("r")
_NEW_C = (_gate("f") * _c + _gate("i") * op("tanh", anything("g"))).named("new_c")
_LSTM = _gate("o") * op("tanh", _NEW_C)
_GRU_AFTER = _z * _h + op("sub", 1, _z) * op("tanh", anything("n") + _r * anything("hidden"))
_GRU_BEFORE = _z * _h + op("sub", 1, _z) * op(
    "tanh", anything("n") + op("dot_general", (_r * _h).named("reset"), anything("w")).named("hidden")
)
_RNN = op("tanh", anything("n")) | op("activation", anything("n"), kind="relu")
_MATRICES = (((1,), (0,)), ((), ()))  # the dimension numbers of x @ w


class _Cell(Struct, frozen=True):
    """`gates` are in the order of `op`, each as its part outside and its part inside a GRU's reset."""

    op: ops.Recurrent
    gates: Sequence[tuple[Affine, Affine]]
    state: Sequence[Term]
    renewed: Sequence[Term]


def layer(
    scan: Equation, carry: Sequence[Term], sequences: Sequence[Term], step: Callable[[list[Term]], list[Term]]
) -> list[Term] | None:
    """The scan's results. `step` runs its body on a carry and an entry of each sequence."""
    if len(sequences) != 1 or sequences[0].rank != 3:
        return None
    shaped = [*(x.shape for x in carry), sequences[0].shape[1:]]
    *old, x = given = [Term("input", (), shape, "float32", is_fixed=False) for shape in shaped]
    is_plain = all(
        len(shape) == 2 and shape[0] == x.shape[0] and shapes.is_known(shape[1:]) for shape in shaped
    )
    if not is_plain or any(each.dtype != "float32" for each in (*carry, *sequences)):
        return None
    results = step(given)
    new, answers = results[: len(old)], results[len(old) :]
    for cell in (cell for h, new_h in zip(old, new, strict=True) for cell in _cells(x, h, new_h)):
        renewals = dict(zip(cell.state, cell.renewed, strict=True))
        if renewals == dict(zip(old, new, strict=True)) and set(answers) <= set(cell.renewed[:1]):
            starts = [carry[old.index(piece)] for piece in cell.state]
            outputs, *finals = _applied(cell, x, sequences[0], starts, scan.settings["reverse"])
            return [*(finals[cell.state.index(piece)] for piece in old), *[outputs] * len(answers)]
    return None


def _cells(x: Term, h: Term, new_h: Term) -> Iterator[_Cell]:
    def gates(found: Found, names: str) -> list[tuple[Affine, Affine]]:
        parts = [_affine(found[name], (x, h)) for name in names]
        return [
            (part, {}) for part in parts if part and all(w.shape[-1] == h.shape[1] for w in part.values())
        ]

    for found in _LSTM.ways(new_h, {}):
        if len(parts := gates(found, "ifgo")) == 4:
            yield _Cell(ops.Recurrent("lstm", "all"), parts, [h, found["c"]], [new_h, found["new_c"]])
    for found in itertools.chain(_GRU_AFTER.ways(new_h, {"h": h}), _GRU_BEFORE.ways(new_h, {"h": h})):
        parts, source = gates(found, "rzn"), found.get("reset", h)
        inside = _affine(found["hidden"], (source,))
        if len(parts) == 3 and h not in parts[2][0] and inside and found["hidden"].shape == h.shape:
            parts[2] = parts[2][0], {key and h: weight for key, weight in inside.items()}
            yield _Cell(ops.Recurrent("gru", "all", reset_after=source is h), parts, [h], [new_h])
    for found in _RNN.ways(new_h, {}):
        if parts := gates(found, "n"):
            activation = "tanh" if new_h.primitive == "tanh" else "relu"
            yield _Cell(ops.Recurrent("rnn", "all", cell_activation=activation), parts, [h], [new_h])


def _affine(term: Term, sources: Sequence[Term]) -> Affine | None:
    """None unless it is a sum of the sources' products with weights, and a bias."""
    if term in sources:
        return {term: numbers(np.eye(int(term.shape[1]), dtype=np.float32))}
    if term.is_fixed:
        return {None: reshaped(term, [term.size])} if term.shape_among(2)[0] == 1 else None
    if term.primitive in ("dot_general", "dense") and term.settings["dimension_numbers"] == _MATRICES:
        source, weight, *bias = term.inputs
        is_product = source in sources and weight.is_fixed and weight.rank == 2 and weight.dtype == "float32"
        return dict(zip((source, None), (weight, *bias), strict=False)) if is_product else None
    if term.primitive == "add":
        first, second = (_affine(x, sources) for x in term.inputs)
        if (
            not first
            or not second
            or any(w.shape[-1] != term.shape[1] for w in (*first.values(), *second.values()))
        ):
            return None
        return {**first, **{key: _sum(first.get(key), weight) for key, weight in second.items()}}
    if (start := _first_column(term)) is None or not (whole := _affine(term.inputs[0], sources)):
        return None
    width = term.shape[1]
    return {
        key: w.becomes("cut", w, shape=(*w.shape[:-1], width), axis=-1, start=start, stop=start + width)
        for key, w in whole.items()
    }


def _first_column(term: Term) -> Size | None:
    """The start of x[:, start:stop], in each of the ways in which JAX records that."""
    settings = term.settings
    if term.rank != 2 or not term.inputs or term.inputs[0].shape[:-1] != term.shape[:1]:
        return None
    if term.primitive == "cut" and settings["axis"] == 1:
        return int(settings["start"])
    if term.primitive == "slice" and "strides" not in settings:
        return int(settings["start_indices"][1])
    if (
        term.primitive == "gather"
        and not settings["index_shape"]
        and settings["dimension_numbers"]["start_index_map"] == (1,)
    ):
        start = term.inputs[1].count
        return (
            start
            if isinstance(start, int) and 0 <= start <= term.inputs[0].shape[1] - term.shape[1]
            else None
        )
    return None


def _sum(first: Term | None, second: Term) -> Term:
    return second if first is None else second.becomes("add", first, second)


def _applied(cell: _Cell, x: Term, sequence: Term, starts: Sequence[Term], is_reversed: bool) -> list[Term]:
    """The h of each step, as [time, batch, units], and then the last state."""
    h, (time, rows, width) = cell.state[0], sequence.shape
    units, zero = h.shape[1], numbers(np.zeros((), np.float32))

    def stacked(parts: Sequence[Term | None], *reads: Size) -> Term:
        filled = [part or expanded(zero, (*reads, units)) for part in parts]
        joined = zero.becomes("concatenate", *filled, shape=(*reads, len(parts) * units), dimension=-1)
        return (
            joined.becomes("transpose", joined, shape=joined.shape[::-1], permutation=(1, 0))
            if reads
            else joined
        )

    def swapped(y: Term) -> Term:
        return y.becomes("transpose", y, shape=(y.shape[1], y.shape[0], y.shape[2]), permutation=(1, 0, 2))

    def in_order(y: Term) -> Term:
        return y.becomes("rev", y, dimensions=(0,)) if is_reversed else y

    weights = [
        stacked([outside.get(x) for outside, _ in cell.gates], width),
        stacked([inside.get(h) or outside.get(h) for outside, inside in cell.gates], units),
        stacked([outside.get(None) for outside, _ in cell.gates]),
        stacked([inside.get(None) for _, inside in cell.gates]),
    ]
    is_from_zeros = all(start.primitive == "expand" and start.inputs[0].number == 0 for start in starts)
    operands = [swapped(in_order(sequence)), *weights, *([] if is_from_zeros else starts)]
    y = sequence.becomes("recurrent", *operands, shape=(rows, time, units), op=cell.op)
    finals = [y.becomes("last_state", y, shape=h.shape, place=place) for place in range(len(starts))]
    return [in_order(swapped(y)), *finals]
