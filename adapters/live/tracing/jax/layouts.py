"""The ways in which a JAX model may take its inputs."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from inspect import Parameter

import jax
from msgspec import Struct
from msgspec.structs import replace

from ....formats.containers.checkpoint import natural
from ....formats.weights.layers import Weights
from ....graphs.state import is_state_name
from ....ir import Row, dtypes
from ...kinds import Live
from .. import arguments, flags
from ..arguments import Binding, Given, Slot

_KEYS = ("key", "rng", "rng_key", "prng_key")
_MOST_WIDTHS = 8
_PORT_DTYPES: Mapping[str, dtypes.Dtype] = {"float64": "float32", "int32": "int64"}


class Layout(Struct, frozen=True):
    """With `has_time`, the inputs that are not state get a time axis of one step before their batch.

    `filled` has the parameters that are no inputs, such as `train`, by their position.
    """

    binding: Binding
    states: Sequence[Sequence[Slot]]
    filled: Mapping[int, str]
    has_time: bool = False

    def call(self, function: Callable[..., Live], tensors: Sequence[Live]) -> Live:
        if self.has_time:
            pairs = zip(self.binding.slots, tensors, strict=True)
            tensors = [x[None] if slot in self.observations else x for slot, x in pairs]
        filled = flags.filling(function, self.filled, _value_of)
        return self.binding.call(filled, tensors)

    @property
    def observations(self) -> list[Slot]:
        return [slot for slot in self.binding.slots if not any(slot in state for state in self.states)]


def _value_of(name: str) -> Live:
    return flags.VALUES[name] if name in flags.VALUES else jax.random.key(0)


def first_rows(weights: Weights) -> list[Row]:
    """The widths that the matrices read, of which one is that of a flat input."""
    axis = -1 if weights.framework.out_first else -2
    paths = sorted(weights.tensors, key=natural)
    widths = dict.fromkeys(x.shape[axis] for path in paths if (x := weights.tensors[path]).ndim in (2, 3))
    return [Row((width,)) for width in widths][:_MOST_WIDTHS]


def plain(who: str, parameters: Sequence[Parameter], given: Given, row: Row | None = None) -> Layout:
    """Every input with its batch first."""
    filled = flags.unset(parameters, given, _KEYS)
    taken = [each for each in parameters if each.name not in filled.values()]
    binding = _grouped(arguments.bind(who, taken, given, row), taken)
    for slot in binding.slots:
        if slot.example is not None and not jax.config.jax_enable_x64:  # JAX has one float and one integer
            slot.convert(_PORT_DTYPES.get(slot.row.dtype, slot.row.dtype))
    names = [*(each.name for each in taken), *[""] * len(binding.positional)]
    states = []
    for place, (name, value) in enumerate(
        [*zip(names, binding.positional, strict=False), *binding.keywords.items()]
    ):
        slots = [slot for slot in jax.tree.leaves(value) if isinstance(slot, Slot)]
        is_named = is_state_name(name) or all(is_state_name(slot.name) for slot in slots)
        is_observation = place == 0 and name in ("state", "states")
        is_float = all(dtypes.is_float(slot.row.dtype) for slot in slots)
        if is_named and is_float and not is_observation and 0 < len(slots) < len(binding.slots):
            states.append(slots)
    return Layout(binding, states, filled)


def _grouped(binding: Binding, taken: Sequence[Parameter]) -> Binding:
    """`--input c=8 --input h=8 --input obs=4 --input done=` for `f(carry, x)` is `f((c, h), (obs, done))`."""
    if len(binding.positional) <= len(taken) or not all(isinstance(x, Slot) for x in binding.positional):
        return binding
    runs = [tuple(run) for _, run in itertools.groupby(binding.positional, lambda x: is_state_name(x.name))]
    if len(runs) != len(arguments.required(taken)):
        return binding
    return replace(binding, positional=tuple(run if len(run) > 1 else run[0] for run in runs))


def likely(make: Callable[[], Layout], takes_one_row: bool) -> Iterator[Layout]:
    """The likeliest first. Each is made afresh, as a layout changes its slots."""
    batched = make()
    has_one_batch = len({len(x) for x in batched.binding.examples.values()}) <= 1
    if takes_one_row and has_one_batch:
        yield _one_row(make())
    if has_one_batch:
        yield batched
    if batched.states and (stepped := _time_first(make())):
        yield stepped
    if not takes_one_row and has_one_batch:
        yield _one_row(make())
    if batched.binding.examples and (takes_one_row or not has_one_batch):
        yield _one_row(make(), is_example_one_row=True)


def _one_row(layout: Layout, is_example_one_row: bool = False) -> Layout:
    for slot in layout.binding.slots:
        slot.move_batch(None)
        if is_example_one_row and slot.example is not None:
            slot.row, slot.example = Row(slot.example.shape, slot.row.dtype), slot.example[None]
    return layout


def _time_first(layout: Layout) -> Layout | None:
    """As `nn.scan` takes them: [time, batch, ...], beside a state of [batch, ...]."""
    examples = [slot.example for slot in layout.observations if slot.example is not None]
    carry = layout.states[0][0].example
    if carry is None:
        return replace(layout, has_time=True)
    if any(x.shape[1:2] != carry.shape[:1] for x in examples):
        return None
    is_one_step = all(len(x) == 1 for x in examples)
    for slot, example in zip(layout.observations, examples, strict=True):
        if is_one_step:
            slot.row, slot.example = Row(example.shape[2:], slot.row.dtype), example[0]
        else:
            slot.move_batch(1)
    return replace(layout, has_time=is_one_step)
