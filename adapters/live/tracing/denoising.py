"""A diffusion model's sampling as a loop round one traced step, which costs the same for any number of steps.

The step takes a sample as NOISE, and its TIME. It gives its PREDICTION, and what that sample would mean as
the model's result. The loop's arithmetic is written here, and the library's own sampling proves it.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ... import ir
from ...decisions import Choose
from ...formats.weights.layers import Weights
from ...graphs.ends import Argument, GraphEnds
from ...graphs.outputs import Key
from ...ir import loops, ops, rebuilding
from ...ir.formulas import arithmetic, views
from ...ir.tensor import Array
from .arguments import Given
from .model import Model, Trace

NOISE, STEP_NOISE, TIME, PREDICTION = "noise", "step_noise", "time", "prediction"


class Schedule(Struct, frozen=True):
    """The `times` of the steps, and the share of `signal` in a sample's variance at every time.

    DDPM `is_stochastic`, and DDIM is not. A network predicts the noise in a sample, or else the clean sample.
    `clip` bounds the estimate of that.
    """

    times: Array
    signal: Array
    is_stochastic: bool
    predicts_noise: bool
    clip: float | None

    @property
    def draws(self) -> int:
        """The last step adds no noise."""
        return len(self.times) - 1 if self.is_stochastic else 0

    def factors(self) -> list[Array]:
        """For each step, the sizes of the signal and the noise in its sample, and three factors.

        Those make the next sample. DDPM's are of the clean sample, the present one and new noise. DDIM's are
        of the clean sample, the noise that was in the present one, and nothing.
        """
        now = self.signal[self.times].astype(np.float64)
        after = np.append(now[1:], 1)
        if self.is_stochastic:
            added = 1 - now / after
            clean, other = np.sqrt(after) * added / (1 - now), np.sqrt(1 - added) * (1 - after) / (1 - now)
            new = np.sqrt(added * (1 - after) / (1 - now))
        else:
            clean, other, new = np.sqrt(after), np.sqrt(1 - after), np.zeros_like(now)
        return [np.sqrt(now), np.sqrt(1 - now), clean, other, new]


class Sampler(Struct):
    """The whole sampling as a model. `real` is the library's, on arrays by their names."""

    step: Model
    schedule: Schedule
    real: Callable[[Mapping[str, Array]], Array]
    is_lazy: bool = False

    @property
    def name(self) -> str:
        return self.step.name

    def mismatches(self, weights: Weights, given: Given) -> list[str]:
        return self.step.mismatches(weights, given)

    def trace(self, weights: Weights, given: Given) -> Trace:
        step = self.step.trace(weights, given)
        arguments = [x for x in step.arguments if x.name != TIME]
        if self.schedule.draws:
            sample = next(x.row for x in arguments if x.name == NOISE)
            arguments.append(Argument(STEP_NOISE, ir.Row((self.schedule.draws, *sample.shape))))

        def wire(choose: Choose) -> GraphEnds:
            return _looped(step.wire(choose), self.schedule)

        def call(arrays: Sequence[Array]) -> Mapping[Key, Array]:
            return {"action": self.real({x.name: array for x, array in zip(arguments, arrays, strict=True)})}

        return Trace(arguments, wire, call, settings=step.settings)


def _settled(node: ir.Node, inputs: Sequence[ir.Value]) -> Sequence[ir.Value]:
    """Nothing in a loop's body is open to a decision, so its equal activations can be one."""
    if isinstance(node.op, ops.Activation):
        return ir.apply_all(replace(node.op, decision=None), *inputs)
    return rebuilding.reapplied(node, inputs)


def _looped(step: GraphEnds, schedule: Schedule) -> GraphEnds:
    net = step.net
    start, time, prediction = net.inputs[NOISE], net.inputs.pop(TIME), net.outputs.pop(PREDICTION)
    sequences = [ir.literal(schedule.times, "int64"), *(ir.literal(x, "float32") for x in schedule.factors())]
    if schedule.draws:
        drawn = net.input(STEP_NOISE, ir.Row((schedule.draws, *start.row)).input(STEP_NOISE, start.shape[0]))
        sequences.append(views.move_axis(views.concat([drawn, views.cut(drawn, 1, 0, 1)], 1), 1, 0))

    def turn(
        x: ir.Value, now: ir.Value, signal: ir.Value, spread: ir.Value, *rest: ir.Value
    ) -> list[ir.Value]:
        of_clean, of_other, of_new, *new = rest
        guess = ir.rebuild([prediction], {start: x, time: views.expand(now, time.shape)}, _settled)[
            prediction
        ]
        clean = (x - spread * guess) / signal if schedule.predicts_noise else guess
        noise = guess if schedule.predicts_noise else (x - signal * guess) / spread
        if schedule.clip is not None:
            clean = arithmetic.clip(clean, -schedule.clip, schedule.clip)
        following = of_clean * clean + of_other * (x if schedule.is_stochastic else noise)
        return [following + of_new * new[0] if new else following]

    [end] = loops.scan(turn, [start], sequences)
    results = ir.rebuild(net.outputs.values(), {start: end})
    net.outputs |= {name: results[x] for name, x in net.outputs.items()}
    names = " and ".join(f"'{name}'" for name in (NOISE, STEP_NOISE) if name in net.inputs)
    net.notes += [
        ir.Note("inside", "network", f"all {len(schedule.times)} denoising steps"),
        ir.Note("caller", "network", f"draw {names} anew for each call, from a standard normal distribution"),
    ]
    return replace(
        step,
        default=tuple(net.outputs),
        inputs={name: name for name in net.inputs},
        outputs={name: name for name in net.outputs},
    )
