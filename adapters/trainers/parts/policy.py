"""A whole policy under construction, and the reading that builds it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ... import ir
from ...decisions import Choose
from ...errors import RefusedError, ShapeError, listing
from ...formats.containers.checkpoint import Checkpoint, Data
from ...formats.weights.layers import Layer, Weights
from ...formats.weights.models import contents, weights_of
from ...ir import ops
from ...ir.shapes import show
from ...ir.spaces import Box, Discrete, Space
from ...ir.tensor import Tensor, derive
from ...reading import Reading, Request
from ...spec import spec
from ...wiring.assemble import Assembly, Wiring
from ...wiring.from_spec import follow
from .actions import Steps
from .observations import as_spread, clipped
from .settings import Claims, unknown


class PolicyBuilder(Wiring):
    """A whole policy under construction: observations, then the bare network, then the action."""

    def __init__(
        self, weights: Weights, choose: Choose, request: Request, stored: Mapping[str, Tensor]
    ) -> None:
        """`stored` has the weights' tensors as the file holds them, before the check for infinities."""
        super().__init__(weights, choose)
        self._stored = stored
        self.request = request
        self.observations: list[ir.Port] = []
        self.heads: list[ir.Head] = []
        self.value: ir.Value | None = None
        self.bare_input: ir.Value | None = None
        self.needs_mask = False

    def note(self, kind: ir.NoteKind, stage: ir.Stage, text: str) -> None:
        if (note := ir.Note(kind, stage, text)) not in self.notes:
            self.notes.append(note)

    def observe(self, name: str, space: Space, dtype: str = "float32") -> ir.Value:
        """A graph input for one part of the observation."""
        value = ir.apply(ops.Input(space.shape, "int64" if isinstance(space, Discrete) else dtype, space))
        self.observations.append(ir.Port(name, value, f"the raw observation, {space}"))
        return value

    def encode(self, x: ir.Value, space: Space, from_start: bool = True) -> ir.Value:
        """An observation as flat floats, with discrete parts as one-hots."""
        if isinstance(space, Discrete):
            self.note("inside", "observation", "one-hot encoding of discrete observations")
            return ir.apply(ops.OneHot(space.sizes, space.start if from_start else 0), x)
        return ir.apply(ops.Reshape((-1,)), ir.apply(ops.ToFloat(), x))

    def spread(self, path: str) -> Tensor:
        """The variance or deviation of an observation normaliser, which may hold +inf."""
        return as_spread(self._stored[path], path) if path in self._stored else self.weights.tensor(path)

    def normalise(
        self, x: ir.Value, mean: Tensor, deviation: Tensor, clip: float | None, what: str
    ) -> ir.Value:
        """clip((x - mean) / deviation). `what` names the statistics."""
        if (
            mean.size != deviation.size
            or mean.size != np.prod(np.array(x.shape))
            or mean.ndim > max(len(x.shape), 2)
        ):
            raise RefusedError(
                f"{what} has statistics for {show(mean.shape)}, but the policy observes {show(x.shape)}. "
                "Use the statistics that were saved with this policy."
            )
        if ignored := np.flatnonzero(np.isposinf(deviation.read())).tolist():
            self.note(
                "warning",
                "observation",
                f"{what} has an infinite variance at {listing(ignored)} of the observation, so those inputs "
                "count as 0, as they do in the library",
            )
        shape = tuple(size or 0 for size in x.shape)
        scale = derive(shape, np.reciprocal, deviation)
        x = ir.apply(ops.Affine(mean.reshape(*shape), scale), ir.apply(ops.ToFloat(), x))
        if clip is None or clip == np.inf:
            self.note("inside", "observation", f"observation normalisation ({what})")
            return x
        self.note("inside", "observation", f"observation normalisation ({what}), clipped to +-{clip:g}")
        return clipped(x, -clip, clip)

    def network(self, inputs: Mapping[str, ir.Value], stored: Callable[[], None]) -> ir.Value:
        """The bare network from the user's spec, or else as the library builds it. Gives the logits."""
        for name, value in inputs.items():
            self.input(name, value)
        if self.request.spec:
            follow(self, self.request.spec, self.request.spec_name, is_policy=True)
        else:
            stored()
        self.value = self.outputs.get("value")
        return self.outputs["logits"]

    def dense(self, x: ir.Value, path: str) -> ir.Value:
        return self.add(spec.Dense(weights=path), x)

    def recur(self, x: ir.Value, path: str) -> ir.Value:
        """One step of the LSTM or GRU at a path, if there is one."""
        if (layer := self.weights.layers.get(path)) is None:
            return x
        return self.add((spec.Gru if layer.kind == "gru" else spec.Lstm)(weights=path), x)

    def mlp(
        self,
        x: ir.Value,
        layers: Sequence[Layer],
        claims: Claims,
        activate_last: bool,
        epsilon: float | None = None,
    ) -> ir.Value:
        """Dense layers with an activation after each. Layer norms are taken only if `epsilon` is given."""
        for index, layer in enumerate(layers):
            if layer.kind == "layer_norm" and epsilon:
                x = self.add(spec.LayerNorm(weights=layer.path, epsilon=epsilon), x)
            elif layer.kind == "dense":
                x = self.dense(x, layer.path)
            else:
                raise unknown("layer", f"{layer.path} ({layer.problem or layer.kind})", self.weights.name)
            is_last = index + 1 == len(layers)
            is_activated = activate_last if is_last else layers[index + 1].kind == "dense"
            if is_activated:
                x = self.activate(x, claims)
        return x

    def discrete(self, name: str, space: Discrete, scores: ir.Value, offset: int = 0) -> None:
        """The best choice of each section."""
        action = ir.apply(ops.ArgMax(space.sizes, space.is_scalar), scores)
        self.heads.append(ir.Head(name, space, scores, action, action, offset))
        self.note("inside", "action", "argmax")
        if space.start:
            self.note(
                "caller", "action", f"add the space's start, {space.start}, to '{name}'; the library does not"
            )

    def continuous(self, name: str, space: Box, mean: ir.Value, steps: Steps, offset: int = 0) -> None:
        """A Box action: the mean, through each of the steps."""
        if mean.shape != (space.width,):
            raise ShapeError(f"the head gives {show(mean.shape)} but the action space is {space}")
        action = unclipped = mean
        squashed = max(
            (i for i, (_, op) in enumerate(steps.made) if isinstance(op, ops.Activation)), default=-1
        )
        for index, (text, op) in enumerate(steps.made):
            self.note("inside", "action", text)
            action = ir.apply(op, action)
            is_final_clip = isinstance(op, ops.Clip) and index > squashed
            if not is_final_clip:
                unclipped = ir.apply(op, unclipped)
        shaped = ops.Reshape(space.shape)
        action, unclipped = ir.apply(shaped, action), ir.apply(shaped, unclipped)
        self.heads.append(ir.Head(name, space, mean, action, unclipped, offset, tuple(steps.made)))

    def whole(self, act: Callable[[], None]) -> Assembly:
        """Add the action and finish. A spec that does not ask for the action need not be able to give it."""
        written = self.request.spec
        default = tuple(written.outputs) if written and written.outputs else ("action",)
        try:
            act()
        except ShapeError as error:
            if "action" in default:
                raise RefusedError(
                    f"the network in {self.weights.name} does not fit its action space: {error}. "
                    "Check --spec or --config."
                ) from error
            self.missing["action"], self.heads = str(error), []
        taken = {port.name for port in self.observations} | set(self.outputs)
        heads = tuple(
            replace(head, name=f"action_{head.name}") if head.name in taken else head for head in self.heads
        )
        bare = [
            replace(port, value=self.value) if port.name == "value" and self.value else port
            for port in self.bare_network().outputs
        ]
        actions = [
            ir.Port(head.name, head.action, f"the deterministic action, {head.space}", "action")
            for head in heads
        ]
        self.missing.setdefault("value", "the checkpoint has no state-value critic")
        self.note("unknown", "observation", "what the environment's wrappers did to observations and actions")
        network = ir.Network(
            tuple(self.observations),
            (*actions, *bare),
            (),
            default,
            heads,
            needs_mask=self.needs_mask,
            bare_input=self.bare_input,
        )
        return self.finish(network)


def reading(
    library: str,
    checkpoint: Checkpoint,
    tree: Data,
    request: Request,
    build: Callable[[PolicyBuilder], Assembly],
) -> Reading:
    """The reading of a library whose weights are `tree`, a part of the checkpoint's."""
    weights = weights_of(tree, checkpoint.name)
    if isinstance(tree, dict) and isinstance(checkpoint.tree, dict) and tree.keys() < checkpoint.tree.keys():
        rest = {key: value for key, value in checkpoint.tree.items() if key not in tree}
        weights = replace(weights, outside=tuple(contents(rest, checkpoint.name).tensors))
    stored = contents(tree, checkpoint.name).tensors
    return Reading(weights, lambda choose: build(PolicyBuilder(weights, choose, request, stored)), library)
