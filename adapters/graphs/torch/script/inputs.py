"""The inputs that a TorchScript forward might take. A traced file records them; a scripted one does not."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from .... import ir
from ....errors import ShapeError
from ....formats.weights.layers import Weights
from ....formats.weights.torch import is_weight
from ....ir import dtypes, sizes
from ....ir.tensor import Tensor
from ... import state
from .. import batches

_MOST_WIDTHS = 12


class Guess(NamedTuple):
    """One row of an argument, and where its batch is. State must be returned renewed, or it is no fit."""

    row: ir.Row
    batch_axis: int | None = 0
    is_state: bool = False


# Whether the code runs on such arguments.
Fits: TypeAlias = Callable[[Sequence[Guess]], bool]


def by_place(examples: Mapping[str, ir.Row], names: Sequence[str]) -> dict[int, ir.Row]:
    """The user's rows by their arguments' places. One whose name is no argument's takes the first left."""
    named = {names.index(name): row for name, row in examples.items() if name in names}
    left = (place for place in range(len(names)) if place not in named)
    return named | dict(zip(left, (row for name, row in examples.items() if name not in names), strict=False))


def has_words(examples: Mapping[int, ir.Row]) -> bool:
    return any(isinstance(size, ir.Dim) for row in examples.values() for size in row.shape)


def recorded(
    tensors: Sequence[Tensor], weights: Weights, stated: Mapping[int, ir.Row]
) -> Iterator[tuple[int, list[Guess]]]:
    """The batch size and the arguments that a module was traced with, open where the user has a word."""
    first, shapes = tensors[0], [x.shape for x in tensors]

    def rows(axes: Iterable[int | None]) -> list[ir.Row]:
        return [_row(tensors[place], axis, stated.get(place)) for place, axis in enumerate(axes)]

    whole = rows([None] * len(tensors))
    if first.is_float and max(map(len, shapes)) <= 1:  # most layers take such vectors with a batch too
        yield 1, [Guess(row, 0) for row in whole]
    if any(shapes):
        axes = batches.axes(shapes, weights)
        size = 1 if None in axes else next(shape[0] for shape in shapes if shape)
        yield size, list(map(Guess, rows(axes), axes))
    if batches.may_be_one_sample(shapes, weights):
        yield 1, [Guess(row, None) for row in whole]


def _row(tensor: Tensor, batch_axis: int | None, stated: ir.Row | None) -> ir.Row:
    shape = tuple(n for axis, n in enumerate(tensor.shape) if axis != batch_axis)
    words = stated.shape if stated and len(stated.shape) == len(shape) else shape
    opened = (
        sizes.named(word.text, traced=n) if isinstance(word, ir.Dim) else n
        for n, word in zip(shape, words, strict=True)
    )
    return ir.Row(tuple(opened), dtypes.of(tensor.dtype))


def check_open(conditions: Iterable[ir.Condition]) -> None:
    """A trace that holds for just one number of a size has that size baked in."""
    for condition in conditions:
        names = sizes.names(condition.left, condition.right)
        if condition.relation == "==" and len(names) == 1 and "%" not in str(condition):
            raise ShapeError(f"it holds only where {condition}")


def guessed(
    count: int, weights: Weights, examples: Mapping[int, ir.Row], are_exact: bool
) -> Iterator[tuple[Guess, ...]]:
    """Combinations for `count` arguments, the likeliest first. `examples` are the user's."""
    cells = [layer.cells for layer in weights.layers.values() if layer.cells]
    states = [
        Guess(ir.Row(shape), axis, is_state=True)
        for stack in cells
        for shape, axis in (((len(stack), stack[0].units), 1), ((stack[0].units,), 0))
    ]
    steps = [Guess(ir.Row(stack[0].input_weight.shape[1:])) for stack in cells]
    sequences = [Guess(ir.Row((None, *step.row.shape))) for step in steps]
    plain = list(
        dict.fromkeys(
            [*itertools.chain(*zip(steps, sequences, strict=True)), *map(Guess, _from_weights(weights))]
        )
    )
    if count == 1:  # tokens of any number, which would fit too easily when joined to another input
        plain.append(Guess(ir.Row((None,), "int64")))
    is_float64 = {x.dtype for x in weights.tensors.values() if x.is_float and x.ndim > 1} == {"float64"}
    if is_float64:
        states, steps, plain = (list(map(_in_float64, guesses)) for guesses in (states, steps, plain))
    options = []
    for place in range(count):
        given = [Guess(examples[place])] if place in examples else []
        if given and given[0].row.dtype == "float32":  # which is also what a row without a dtype has
            typed = [_in_float64(given[0])] if is_float64 else []
            given = [*typed, *given, Guess(ir.Row(given[0].row.shape, "int64"))]
        if given and (are_exact or not states):
            options.append(
                [*given, *(guess for guess in states if place and guess.row.shape == given[0].row.shape)]
            )
        else:  # samples of a recurrent model have a time axis that its input may lack
            options.append([*(states if place else steps[:1]), *given, *plain])
    return itertools.product(*options)


def _in_float64(guess: Guess) -> Guess:
    return guess._replace(row=ir.Row(guess.row.shape, "float64")) if guess.row.dtype == "float32" else guess


def state_batch_sizes(weights: Weights) -> list[int]:
    """The sizes of a batch for which a buffer could be the state, as one of [environments, units] is."""
    kept = (x.shape for path, x in weights.tensors.items() if x.ndim > 1 and not is_weight(path))
    found = (shape[1] if state.is_layered(shape, shape[1], weights) else shape[0] for shape in kept)
    return list(dict.fromkeys(size for size in found if size > 1))


def unbroadcast(
    guesses: Sequence[Guess], places: Sequence[int], weights: Weights, fits: Fits
) -> Sequence[Guess]:
    """An axis of size 1 fits wherever it broadcasts. Give it the size that it is broadcast to."""
    widths = sorted({size for tensor in weights.tensors.values() for size in tensor.shape if size > 1})
    for place, axis, size in list(_axes(guesses, places)):
        if size == 1:
            wider = (_resized(guesses, place, axis, other) for other in widths)
            guesses = next(filter(fits, wider), guesses)
    return guesses


def doubt(guesses: Sequence[Guess], places: Sequence[int], fits: Fits) -> str | None:
    """Why the code does not fix the sizes of the arguments at these places, if it does not."""
    for place, axis, size in _axes(guesses, places):
        if any(fits(_resized(guesses, place, axis, other)) for other in (size + 1, 2 * size)):
            return "the code takes wider ones too"
    if any(map(fits, _divided_otherwise(guesses, places))):
        return "the weights give only the sum of the inputs' widths"
    for place, axis, size in _axes(guesses, places):
        if place and size > 1 and fits(_resized(guesses, place, axis, 1)):
            return "an input after the first may as well be one number a row, such as a mask"
    return None


def _axes(guesses: Sequence[Guess], places: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The place, axis and size of each guessed size. A recurrent layer fixes those of its state."""
    for place in places:
        if not guesses[place].is_state:
            axes = enumerate(guesses[place].row.shape)
            yield from ((place, axis, size) for axis, size in axes if isinstance(size, int))


def _divided_otherwise(guesses: Sequence[Guess], places: Sequence[int]) -> Iterator[list[Guess]]:
    """The same arguments, with one column moved from one of them to another."""
    widths = {i: x.row.shape[-1] for i in places if (x := guesses[i]).row.shape and not x.is_state}
    for (giver, given), (taker, taken) in itertools.permutations(widths.items(), 2):
        if isinstance(given, int) and isinstance(taken, int) and given > 1:
            yield _resized(_resized(guesses, giver, -1, given - 1), taker, -1, taken + 1)


def _resized(guesses: Sequence[Guess], place: int, axis: int, size: int) -> list[Guess]:
    row = guesses[place].row
    shape = list(row.shape)
    shape[axis] = size
    resized = ir.Row(tuple(shape), row.dtype)
    return [*guesses[:place], guesses[place]._replace(row=resized), *guesses[place + 1 :]]


def _from_weights(weights: Weights) -> list[ir.Row]:
    found = []
    for tensor in weights.tensors.values():
        if tensor.ndim == 2:
            found += [ir.Row(tensor.shape[1:]), ir.Row(tensor.shape[:1])]
        elif tensor.ndim > 2:
            image = [None] * (tensor.ndim - 2)
            found += [ir.Row((channels, *image)) for channels in (tensor.shape[1], tensor.shape[0])]
    widths = sorted({int(x.shape[0] or 0) for x in found if len(x.shape) == 1})[:_MOST_WIDTHS]
    # An input that is split or joined before the first layer has a width that no weight shows.
    pairs = list(itertools.combinations_with_replacement(widths, 2))
    parts = [
        *(a + b for a, b in pairs),
        *(b - a for a, b in pairs if b > a),
        *range(1, max(widths, default=0)),
    ]
    # The code may move the channels to the front, and a recurrent layer may read a sequence both ways.
    channels_last = [ir.Row((*x.shape[1:], x.shape[0])) for x in found if len(x.shape) > 1]
    sequences = [
        ir.Row((None, tensor.shape[1]))
        for path, tensor in weights.tensors.items()
        if path.endswith("weight_ih_l0") and tensor.ndim == 2
    ]
    # A buffer of [1, steps, n] may be a history of the input.
    steps = [ir.Row(x.shape[2:]) for x in weights.tensors.values() if x.ndim == 3 and x.shape[0] == 1]
    token = ir.Row((), "int64")
    return [*found, *steps, token, *channels_last, *sequences, *(ir.Row((n,)) for n in parts)]
