"""Turns a model's units and its configs into the decision between plans, or into a refusal."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from .. import ir
from ..decisions import CONFIRM_OR_SPEC, FORWARD, Basis, Claim, Decision, assume
from ..errors import WRITE_A_SPEC, RefusedError, UnsettledError, listing
from ..formats.configs.config import Config
from ..formats.containers.checkpoint import natural
from ..formats.weights import names
from ..formats.weights.layers import Weights, join
from ..spec.document import Entry
from ..wiring.assemble import Wiring
from . import infer, units as units_of
from .dueling import unsure_critic
from .orders import likely_orders
from .plans import Plan, Plans, find_plans
from .units import RECURRENT, Unit, shared_prefix


class Arrangement(Struct, frozen=True):
    """A model whose wiring is inferred. It is worked out once, and can be built many times."""

    units: Sequence[Unit]
    plan: Decision[Plan]
    evidence: infer.Evidence

    def input(self, net: Wiring, example: ir.Row | None) -> ir.Value:
        """A graph input that fits the first layer."""
        entries = [entry for unit in net.choose(self.plan).policy for entry in unit.entries]
        return input_for(entries, net.weights, example)

    def wire(self, net: Wiring, x: ir.Value) -> None:
        if any(names.is_in_block(unit.path) for unit in self.units):
            why = "no checkpoint records whether its blocks have any"
            assume(net.choose, "skip_connections", "no skip connections", why, CONFIRM_OR_SPEC)
        chain = Claim("a plain chain", Basis.CONVENTION, f"{net.weights.name} records no forward pass")
        critic = unsure_critic(net.weights, self.units, net.choose(self.plan))
        detail = f", and took '{critic}' for a critic, not a dueling head" if critic else ""
        net.choose(Decision(FORWARD, "", (chain,), CONFIRM_OR_SPEC, detail=detail))
        infer.wire(net, x, self.units, self.plan, self.evidence)


def input_for(entries: Sequence[Entry], weights: Weights, example: ir.Row | None) -> ir.Value:
    """The input of a chain: the example's, or else the simplest that its first weights take."""
    return _row_for(entries, weights, example).input()


def _row_for(entries: Sequence[Entry], weights: Weights, example: ir.Row | None) -> ir.Row:
    sized = [
        (entry, weights.layer(entry.weights))
        for entry in entries
        if entry.op in ("dense", "conv", "embedding", *RECURRENT) and isinstance(entry.weights, str)
    ]
    if not sized:
        raise RefusedError(f"{weights.name} has no layer that tells the size of its input. {WRITE_A_SPEC}")
    first, layer = sized[0]
    if layer.cells:
        return ir.Row(layer.cells[0].input_weight.shape[1:])
    is_tokens, shape = first.op == "embedding", layer.tensor("weight").shape
    if example and (is_tokens or len(example.shape) > 1) and not any(layer.cells for _, layer in sized):
        tokens = example.dtype if example.dtype == "int32" else "int64"
        return ir.Row(example.shape, tokens if is_tokens else "float32")
    if is_tokens:
        is_flattened = len(sized) > 1 and any(entry.op == "flatten" for entry in entries)
        return ir.Row((sized[1][1].tensor("weight").shape[1] // shape[1],) if is_flattened else (), "int64")
    if first.op == "conv":
        return ir.Row((shape[1] * first.settings.get("groups", 1), *[None] * (len(shape) - 2)))
    return ir.Row((shape[1 if weights.framework.out_first else 0],))


def arrange_layers(weights: Weights, evidence: infer.Evidence) -> Arrangement:
    """Arrange a model of which only the tensors are known."""
    _refuse_unknowable(weights)
    plain = [
        layer.path for layer in weights.layers.values() if layer.kind == "dense" and len(layer.tensors) == 1
    ]
    # In torch an Embedding and a Linear without bias look alike; the name, or else the chain, tells.
    tables: list[str | None] = list(plain[:1]) if weights.framework.out_first else []
    named = [path for path in plain if names.is_embedding(path) and tables]
    for embedding in (*named[:1], None, *tables):
        units = units_of.from_layers(weights, embedding)
        if (plans := _plans(units, weights)).likely:
            is_guess = (
                embedding is not None and len(set(weights.layers[embedding].tensor("weight").shape)) == 1
            )
            return _arrangement(
                weights, units, Plans(plans.likely, plans.is_guess or is_guess, plans.others), evidence
            )
    raise _no_chain(units_of.from_layers(weights), weights)


def arrange(weights: Weights, units: Sequence[Unit], evidence: infer.Evidence) -> Arrangement:
    _refuse_vetoed(weights)
    if not (plans := _plans(units, weights)).likely:
        raise _no_chain(units, weights)
    return _arrangement(weights, units, plans, evidence)


def _plans(units: Sequence[Unit], weights: Weights) -> Plans:
    mains = [unit for unit in units if unit.kind == "main" and unit.role != "noise"]
    return find_plans(mains, weights.order) if mains else Plans([], False, [])


def _arrangement(
    weights: Weights, units: Sequence[Unit], plans: Plans, evidence: infer.Evidence
) -> Arrangement:
    likely, source = plans.likely, Basis.GUESS if plans.is_guess else Basis.CONVENTION
    why = "other arrangements fit the shapes too"
    is_dense = all(len(u.entries) == 1 and u.entries[0].op == "dense" for u in units if u.kind == "main")
    for config in evidence.configs:
        if is_dense and (fitting := _fitting(config, plans, weights.name)):
            likely = fitting
            # Sizes say where the trunk ends, but not in which order equal layers run.
            policy = set(fitting[0].policy)
            if not likely_orders([unit for unit in units if unit in policy], weights.order)[1]:
                source, why = Basis.FOUND_CONFIG, f"the sizes in {config.name}"
    claims = (Claim(likely[0], source, why),) if len(likely) == 1 else ()
    return Arrangement(units, Decision("wiring", "", claims, CONFIRM_OR_SPEC, plans.alternatives), evidence)


def _sizes(plan: Plan) -> list[int | None]:
    return [unit.gives for unit in plan.policy[:-1]]


def _fitting(config: Config, plans: Plans, name: str) -> list[Plan] | None:
    """The likeliest plans with the config's sizes; None if it gives none."""
    try:
        settings = {key: found for key in ("depth", "width") if (found := config.setting(key))}
    except RefusedError:
        if config.basis != Basis.CHECKPOINT:
            raise
        return None
    values = {key: value for key, (_, value) in settings.items() if not isinstance(value, str | bool)}
    if not values:
        return None

    def fits(plan: Plan) -> bool:
        hidden, width = _sizes(plan), values.get("width")
        for part in (hidden, *(hidden[:fork] for fork in plan.forks()[:1] if fork)):
            widths = width if isinstance(width, list) else [width] * len(part)
            if values.get("depth", len(part)) == len(part) and (width is None or part == widths):
                return True
        return False

    if fitting := list(filter(fits, plans.likely)) or list(filter(fits, plans.others))[:1]:
        return fitting
    if config.basis == Basis.CHECKPOINT:
        return None  # a constructor's arguments count layers in too many ways to be held against the weights
    said = " and ".join(f"{settings[key][0]} is {value}" for key, value in values.items())
    hidden = _sizes(plans.likely[0])
    raise RefusedError(
        f"{config.name} contradicts the weights: {said}, but {name} has {len(hidden)} hidden layers of "
        f"widths {hidden}. Give the config of this run with --config, or use --no-config."
    )


def _refuse_vetoed(weights: Weights) -> None:
    """Refuse layers that a guess would get wrong, although their shapes may well chain."""
    for path, tensor in weights.tensors.items():
        if vetoed := names.veto(path, tensor.ndim, weights.framework.name):
            raise UnsettledError(
                f"the name '{vetoed[0]}' in {weights.name} points to {vetoed[1]}, which cannot be worked out "
                f"from weights alone. {WRITE_A_SPEC}"
            )
    for layer in weights.layers.values():
        if layer.kind == "unsupported":
            raise UnsettledError(
                f"'{layer.path}' in {weights.name} is {layer.problem}. That cannot be exported from its "
                "weights alone. Give the model's code with --model FILE.py:EXPRESSION, or use --weights to "
                "choose a part without it."
            )


def _refuse_unknowable(weights: Weights) -> None:
    _refuse_vetoed(weights)
    if convs := [layer.path for layer in weights.layers.values() if layer.kind == "conv"]:
        raise UnsettledError(
            f"{weights.name} has the convolutions {listing(convs)}, but records no stride, padding or "
            "pooling, and those are never guessed. "
            "Give the model's code with --model FILE.py:EXPRESSION. Or give --spec with the input's shape, "
            "the stride and padding of each conv, and any max_pool or average_pool; "
            "`inspect --write-spec FILE` writes a draft to fill in."
        )
    unseen = [*filter(names.is_keras_wiring, weights.modules)] if weights.framework.name == "keras" else []
    unseen += filter(names.is_in_residual, weights.layers)
    if unseen:
        raise UnsettledError(
            f"the name '{unseen[0]}' shows that {weights.name} is no plain chain, but not how it is wired. "
            f"{WRITE_A_SPEC}"
        )


def _no_chain(units: Sequence[Unit], weights: Weights) -> UnsettledError:
    mains = [unit for unit in units if unit.kind == "main"]
    if not mains:
        return UnsettledError(
            f"{weights.name} has no layers that are known by their names, only {listing(weights.tensors)}. "
            f"{WRITE_A_SPEC}"
        )
    if weights.order == "none":
        mains.sort(key=lambda unit: natural(unit.path))
    pairs = [(a, b) for a, b in pairwise(mains) if not a.feeds(b)]
    cause = (
        f": '{pairs[0][0].path}' gives {pairs[0][0].gives} but '{pairs[0][1].path}' takes {pairs[0][1].reads}"
        if pairs
        else ""
    )
    parts = _whole_parts(mains, weights)
    choice = f"If {listing(parts)} are models of their own, choose one with --weights. " if parts else ""
    return UnsettledError(
        f"the shapes of the layers in {weights.name} do not chain in any order{cause}. {choice}{WRITE_A_SPEC}"
    )


def _whole_parts(mains: Sequence[Unit], weights: Weights) -> list[str]:
    """The outermost modules whose own layers chain, by the keys that --weights takes."""
    prefix = shared_prefix([unit.path for unit in mains])
    parts: dict[str, list[Unit]] = {}
    for unit in mains:
        child = unit.path.removeprefix(prefix).strip("/").partition("/")[0]
        parts.setdefault(join(weights.chosen, prefix, child), []).append(unit)
    whole = [key for key, held in parts.items() if len(held) > 1 and _plans(held, weights).likely]
    return whole if len(whole) > 1 else []
