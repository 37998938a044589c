"""The parts that every library's formula is made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace as amend
from numpy.typing import ArrayLike

from .. import activations, ir, ops
from ..containers.checkpoint import Checkpoint, Data
from ..decisions import Choose, Claim, Source
from ..errors import RefusedError, ShapeError
from ..frameworks.layers import Layer, Weights
from ..frameworks.models import contents, weights_of
from ..reading import Reading, Request
from ..shapes import show
from ..spaces import Box, Discrete, Space
from ..tensor import Tensor, derive
from ..wiring import spec
from ..wiring.assemble import Assembly, Wiring
from ..wiring.config import Config
from ..wiring.written import follow

Claims = Sequence[Claim[ops.Activation]]


class Policy(Wiring):
    """A whole policy under construction: observations, then the bare network, then the action."""

    def __init__(self, weights: Weights, choose: Choose, request: Request) -> None:
        super().__init__(weights, choose)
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
            upcoming = (
                layers[index + 1].kind if index + 1 < len(layers) else "dense" if activate_last else None
            )
            if upcoming == "dense":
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
            unclipped = (
                unclipped if isinstance(op, ops.Clip) and index > squashed else ir.apply(op, unclipped)
            )
        shaped = ops.Reshape(space.shape)
        self.heads.append(
            ir.Head(name, space, mean, ir.apply(shaped, action), ir.apply(shaped, unclipped), offset)
        )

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


class Steps(Struct):
    """What happens to a Box action's mean, each step with its words for the manifest."""

    made: list[tuple[str, ops.Op]] = field(default_factory=list)

    def then(self, text: str, op: ops.Op) -> Steps:
        self.made.append((text, op))
        return self

    def tanh(self) -> Steps:
        return self.then("tanh of the mean", activations.TANH)

    def rescale(self, low: ArrayLike, high: ArrayLike) -> Steps:
        """From [-1, 1] to the bounds."""
        half, middle = (np.ravel(np.add(high, sign * np.asarray(low, float))) / 2 for sign in (-1, 1))
        return self.then(
            "rescaling to the action bounds", ops.Affine(None, Tensor.of(half), Tensor.of(middle))
        )

    def clip(self, low: ArrayLike, high: ArrayLike, text: str = "clipping to the action bounds") -> Steps:
        if np.isinf(low).all() and np.isinf(high).all():
            return self
        return self.then(text, ops.Clip(Tensor.of(np.ravel(low)), Tensor.of(np.ravel(high))))


def clipped(x: ir.Value, low: float, high: float) -> ir.Value:
    return ir.apply(ops.Clip(Tensor.of(float(low)), Tensor.of(float(high))), x)


def columns(x: ir.Value, start: int, stop: int) -> ir.Value:
    if stop > x.width:
        raise ShapeError(f"the head gives {x.width} numbers but {stop} are needed")
    return ir.apply(ops.Slice(0, start, stop), x)


def deviation(variance: Tensor, inside: float = 0, outside: float = 0) -> Tensor:
    """sqrt(variance + inside) + outside, since each library puts its epsilon somewhere else."""
    return derive(variance.shape, lambda values: np.sqrt(values + inside) + outside, variance)


def reads(layer: Layer, weights: Weights) -> int:
    """The width that a dense or recurrent layer takes."""
    if layer.cells:
        return layer.cells[0].input_weight.shape[1]
    return layer.tensor("weight").shape[-1 if weights.framework.out_first else 0]


def recorded(name: Data, where: str, dialect: str = "torch") -> Claims:
    """The activation that the checkpoint names, or would have named had it not been the default."""
    return Config("the checkpoint", Source.CHECKPOINT, {}).claim(where, str(name or "identity"), dialect)


def configured(config: Config | None, key: str, default: str, library: str) -> Claims:
    """The activation in a run's config, above the library's default."""
    why = f"that is {library}'s default and no config says otherwise"
    claims = [Claim(activations.parse(default, library), Source.DEFAULT, why)]
    return [*config.claim(key, config.get(key), library), *claims] if config else claims


def check_sizes(config: Config | None, key: str, layers: Iterable[Layer], name: str) -> None:
    """Refuse a config that belongs to another run."""
    said = config.get(key) if config else None
    widths = [layer.tensor("weight").shape[0] for layer in layers if layer.kind == "dense"]
    if config and isinstance(said, list) and -1 not in said and said != widths:
        raise RefusedError(
            f"{config.name} contradicts the weights: {key} is {said}, but {name} has hidden layers of "
            f"{widths}. Give the config of this run with --config, or use --no-config."
        )


def unknown(kind: str, name: object, source: str) -> RefusedError:
    return RefusedError(
        f"{source} uses the {kind} {name}, which is not supported and is never approximated. Describe the "
        "network with --spec if only its layers differ, or use the library's own export."
    )


def reading(
    library: str, checkpoint: Checkpoint, tree: Data, request: Request, build: Callable[[Policy], Assembly]
) -> Reading:
    """The reading of a library whose weights are `tree`, a part of the checkpoint's."""
    weights = weights_of(tree, checkpoint.name)
    if isinstance(tree, dict) and isinstance(checkpoint.tree, dict) and tree.keys() < checkpoint.tree.keys():
        rest = {key: value for key, value in checkpoint.tree.items() if key not in tree}
        weights = amend(weights, outside=tuple(contents(rest, checkpoint.name).tensors))
    return Reading(weights, lambda choose: build(Policy(weights, choose, request)), library)
