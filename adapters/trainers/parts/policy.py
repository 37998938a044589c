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
from ...ir import ops, sizes
from ...ir.formulas import arithmetic, views
from ...ir.shapes import show
from ...ir.spaces import Box, Discrete, Space
from ...ir.tensor import Tensor, derive
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead, Wiring
from ...wiring.from_spec import declared_inputs, follow
from .actions import Steps
from .observations import as_spread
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

    def observe(self, name: str, space: Space, dtype: ir.Dtype = "float32") -> ir.Value:
        """A graph input for one part of the observation."""
        value = ir.Row(space.shape, "int64" if isinstance(space, Discrete) else dtype).input(name)
        self.observations.append(ir.Port(name, value, f"the raw observation, {space}", space=space))
        return value

    def encode(self, x: ir.Value, space: Space, from_start: bool = True) -> ir.Value:
        """An observation as flat floats, with discrete parts as one-hots."""
        if isinstance(space, Discrete):
            self.note("inside", "observation", "one-hot encoding of discrete observations")
            return ir.apply(ops.OneHot(space.sizes, space.start if from_start else 0), x)
        return views.flatten(arithmetic.as_float(x))

    def spread(self, path: str) -> Tensor:
        """The variance or deviation of an observation normaliser, which may hold +inf."""
        return as_spread(self._stored[path], path) if path in self._stored else self.weights.tensor(path)

    def normalise(
        self, x: ir.Value, mean: Tensor, deviation: Tensor, clip: float | None, what: str
    ) -> ir.Value:
        """clip((x - mean) / deviation). `what` names the statistics."""
        if not mean.size == deviation.size == sizes.product(x.row) or mean.ndim > max(len(x.row), 2):
            raise RefusedError(
                f"{what} has statistics for {show(mean.shape)}, but the policy observes {show(x.row)}. "
                "Use the statistics that were saved with this policy."
            )
        if ignored := np.flatnonzero(np.isposinf(deviation.read())).tolist():
            self.note(
                "warning",
                "observation",
                f"{what} has an infinite variance at {listing(ignored)} of the observation, so those inputs "
                "count as 0, as they do in the library",
            )
        row = tuple(map(int, x.row))
        factor = derive(row, np.reciprocal, deviation)
        x = ir.apply(ops.Scale(), x, ir.constant(mean.reshape(*row), "float32"), ir.constant(factor))
        if clip is None or clip == np.inf:
            self.note("inside", "observation", f"observation normalisation ({what})")
            return x
        self.note("inside", "observation", f"observation normalisation ({what}), clipped to +-{clip:g}")
        return arithmetic.clip(x, -clip, clip)

    def network(self, inputs: Mapping[str, ir.Value], stored: Callable[[], None]) -> ir.Value:
        """The bare network from the user's spec, or else as `stored` builds it on `self.inputs`.

        Gives the logits.
        """
        for name, value in inputs.items():
            self.input(name, value)
        if self.request.layers:
            self.outputs["logits"] = self.request.layers(inputs)
            self.leave_out("the traced model accounts for it", "")
        elif self.request.spec:
            follow(self, self.request.spec, self.request.spec_name, is_policy=True)
        else:
            try:
                stored()
            except ShapeError as error:
                raise ShapeError(
                    f"the layers of {self.weights.name} do not fit as its trainer joins them: "
                    f"{str(error).removesuffix('.')}. Check --config and --input, or describe the network "
                    "with --spec."
                ) from error
        self.value = self.outputs.get("value")
        return self.outputs["logits"]

    def dense(self, x: ir.Value, path: str) -> ir.Value:
        return self.layer("dense", x, weights=path)

    def recur(self, x: ir.Value, path: str) -> ir.Value:
        """One step of the LSTM or GRU at a path, if there is one."""
        if (layer := self.weights.layers.get(path)) is None:
            return x
        return self.layer("gru" if layer.kind == "gru" else "lstm", x, weights=path)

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
                x = self.layer("layer_norm", x, weights=layer.path, epsilon=epsilon)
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
        action = ir.apply(ops.BestChoice(space.sizes, space.is_scalar), scores)
        self.heads.append(ir.Head(name, space, scores, action, action, offset))
        self.note("inside", "action", "argmax")
        if space.start:
            self.note(
                "caller", "action", f"add the space's start, {space.start}, to '{name}'; the library does not"
            )

    def continuous(self, name: str, space: Box, mean: ir.Value, steps: Steps, offset: int = 0) -> None:
        """A Box action: the mean, through each of the steps."""
        if mean.row != (space.width,):
            raise ShapeError(f"the head gives {show(mean.row)} but the action space is {space}")
        head = ir.Head(name, space, mean, mean, mean, offset, tuple(steps.made))
        action = unclipped = mean
        for index, step in enumerate(head.steps):
            self.note("inside", "action", step.text)
            action = step.after(action)
            if index < len(head.squashing) or not isinstance(step.op, ops.Clip):
                unclipped = step.after(unclipped)
        action, unclipped = (views.regroup(x, 1, 2, space.shape) for x in (action, unclipped))
        self.heads.append(replace(head, action=action, unclipped=unclipped))

    def whole(self, act: Callable[[], None]) -> NetworkAsRead:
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
            inputs=tuple(self.observations),
            outputs=(*actions, *bare),
            default=default,
            policy=ir.Policy(heads, self.needs_mask, self.bare_input),
        )
        return self.finish(network)


def reading(
    trainer: str,
    checkpoint: Checkpoint,
    tree: Data,
    request: Request,
    build: Callable[[PolicyBuilder], NetworkAsRead],
) -> Reading:
    """The reading of a trainer whose weights are `tree`, a part of the checkpoint's."""
    if request.spec and request.spec.inputs:  # refuses shapes that lack the batch
        declared_inputs(request.spec, request.spec_name, request.batch_size)
    weights = weights_of(tree, checkpoint.name)
    if isinstance(tree, dict) and isinstance(checkpoint.tree, dict) and tree.keys() < checkpoint.tree.keys():
        rest = {key: value for key, value in checkpoint.tree.items() if key not in tree}
        weights = replace(weights, outside=tuple(contents(rest, checkpoint.name).tensors))
    stored = contents(tree, checkpoint.name).tensors
    return Reading(weights, lambda choose: build(PolicyBuilder(weights, choose, request, stored)), trainer)
