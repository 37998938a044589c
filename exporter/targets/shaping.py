"""Gives a network the ports that the user asked for: outputs, a mask, a target, new names."""

from collections.abc import Iterable, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from ..adapters import errors, ir
from ..adapters.ir import ops, shapes, spaces
from ..adapters.ir.formulas import views
from ..adapters.ir.passes import lowering
from . import fitting, stated_actions, targets


class Interface(Struct, frozen=True):
    """The options that say which ports the graph has."""

    target: str | None = None
    outputs: tuple[str, ...] = ()
    action_mask: bool = False
    rename: Mapping[str, str] = field(default_factory=dict)
    portable: bool = False
    actions: str | None = None

    @property
    def trained_actions(self) -> str | None:
        """What --actions says of the one space that a trainer saw."""
        return self.actions and stated_actions.as_trained(self.actions)

    @property
    def named_outputs(self) -> tuple[str, ...]:
        """Those of --outputs, and `action` if another option calls for it."""
        is_implied = self.actions or (self.target and targets.TARGETS[self.target].needs_actions)
        return (*self.outputs, "action") if is_implied else self.outputs


def shape(network: ir.Network, asked: Interface, also: Iterable[str] = ()) -> ir.Network:
    """The network to export. `also` names further outputs to keep if it has them."""
    target = targets.TARGETS[asked.target] if asked.target else None
    if asked.actions:
        network = stated_actions.apply(network, asked.actions)
    if target:
        fitting.require_rows(network, str(asked.target))
        shaped = lowering.lower(target.shape(_masked(network) if asked.action_mask else network))
    else:
        wanted = list(asked.outputs or network.default)
        wanted += [name for name in also if network.output(name) and name not in wanted]
        network = _masked(network) if asked.action_mask or network.policy.needs_mask else network
        shaped = select(network, wanted)
    is_masked = (target and target.has_masks) or any(port.name == "action_mask" for port in shaped.inputs)
    if asked.action_mask and not is_masked:
        raise errors.RefusedError(
            "--action-mask changes only `action`, which is not among the outputs. "
            "Add it to --outputs, without --target."
        )
    if asked.portable:
        shaped = fitting.noted(shaped, *_open_sizes(shaped))
    return _renamed(_with_relevant_notes(shaped), asked.rename)


def select(network: ir.Network, names: Iterable[str]) -> ir.Network:
    """Only these outputs. `action` means all its parts."""
    heads = [head.name for head in network.policy.heads]
    ports: dict[str, ir.Port] = {}
    for name in names:
        parts = heads if name == "action" and heads else [name]
        for port in map(network.output, parts):
            if port is None:
                raise _no_output(network, name)
            ports[port.name] = port
    return ir.keep_only(network, ports.values())


def _no_output(network: ir.Network, name: str) -> errors.RefusedError:
    names = errors.listing(port.name for port in network.outputs)
    reason = network.missing.get(name)
    if name == "action" and not reason:
        return errors.RefusedError(
            "this checkpoint cannot give the output 'action': no action space is recorded. "
            f"{stated_actions.REMEDY} Or give --outputs any of {names}."
        )
    return errors.RefusedError(
        f"this checkpoint cannot give the output '{name}'{f': {reason}' if reason else ''}. "
        f"Give --outputs any of {names}."
    )


def _open_sizes(network: ir.Network) -> list[ir.Note]:
    return [
        ir.Note(
            "warning",
            "network",
            f"'{port.name}' has a symbolic size, which several engines cannot load. "
            f"Fix it with {fitting.size_flag(port)}.",
        )
        for port in network.inputs
        if not shapes.is_known(port.value.row)
    ]


def _masked(network: ir.Network) -> ir.Network:
    discrete = [head for head in network.policy.heads if isinstance(head.space, spaces.Discrete)]
    logits = network.output("logits")
    if not network.policy.heads and logits:
        raise errors.RefusedError(
            "--action-mask needs a policy with discrete actions, and no action space is recorded. "
            "If its output is the logits of a choice, add --actions discrete."
        )
    if not discrete or logits is None:
        raise errors.RefusedError(
            "--action-mask needs a policy with discrete actions, and this has none. Leave it out."
        )
    mask = fitting.mask_port("action_mask", logits.value, "1 where an action is legal, else 0")
    actions = {}
    for head in discrete:
        part = views.cut(mask.value, 1, head.offset, head.offset + head.space.width)
        actions[head.name] = ir.apply(head.action.op, head.scores, part)
    return replace(
        network,
        inputs=(*network.inputs, mask),
        outputs=tuple(replace(port, value=actions.get(port.name, port.value)) for port in network.outputs),
        notes=(*network.notes, ir.Note("inside", "action", "masking of illegal actions")),
    )


def _with_relevant_notes(network: ir.Network) -> ir.Network:
    """What would have been inside an `action` that is not exported is the caller's to do."""
    stages = network.stages
    notes = [note for note in network.notes if note.stage in stages]
    steps = [note.text for note in network.notes if note.kind == "inside" and note.stage == "action"]
    if steps and "action" not in stages:
        notes.append(
            ir.Note("caller", "network", f"to act as the library does, apply {', then '.join(steps)}")
        )
    if any(not isinstance(state.new.value.op, ops.Input) for state in network.states):
        notes.append(
            ir.Note(
                "caller",
                "network",
                "feed each state output back on the next call, from zeros at each episode's start",
            )
        )
    return replace(network, notes=tuple(notes))


def _renamed(network: ir.Network, names: Mapping[str, str]) -> ir.Network:
    old = [port.name for port in (*network.all_inputs, *network.all_outputs)]
    old += [fixed.name for fixed in network.fixed]
    for name in names:
        if name not in old:
            advice = errors.suggestion(name, old)
            raise errors.RefusedError(f"--rename: the graph has no input or output '{name}'. {advice}")
    new = [names.get(name, name) for name in old]
    if len(set(new)) < len(new):
        twice = next(name for name in new if new.count(name) > 1)
        raise errors.RefusedError(
            f"two inputs or outputs would both be named '{twice}'. Give each its own name with --rename."
        )

    def renamed(port: ir.Port) -> ir.Port:
        return replace(port, name=names.get(port.name, port.name))

    return replace(
        network,
        inputs=tuple(map(renamed, network.inputs)),
        outputs=tuple(map(renamed, network.outputs)),
        states=tuple(
            replace(state, old=renamed(state.old), new=renamed(state.new)) for state in network.states
        ),
        fixed=tuple(replace(fixed, name=names.get(fixed.name, fixed.name)) for fixed in network.fixed),
    )
