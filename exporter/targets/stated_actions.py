"""--actions: the action space of a network whose checkpoint records none, or the actions merged into one."""

import re

from msgspec.structs import replace

from ..adapters import errors, ir, reading
from ..adapters.ir import ops, spaces
from ..adapters.wiring import merged_actions

REMEDY = "Say what its output is with --actions: `continuous`, `discrete`, or each branch's size, as in 3,2."


_SIZE = r"[1-9][0-9]{0,5}"
_NAMED = re.compile(rf"([^=]+?) *= *(?:(continuous|binary):({_SIZE})|discrete:({_SIZE}(?:x{_SIZE})*))")


def named(stated: str) -> spaces.Spaces:
    """The actions of `move=continuous:2,jump=discrete:2`, or none if they are not named."""
    actions: spaces.Spaces = {}
    for item in stated.split(",") if "=" in stated else ():
        found = _NAMED.fullmatch(item.strip())
        if not found or found[1] in actions:
            raise errors.RefusedError(
                f"--actions takes each name once, as continuous:N, discrete:N or binary:N, not {item!r:.60}. "
                "Write it as in --actions move=continuous:2,jump=discrete:2."
            )
        name, kind, count, choices = found.groups()
        if choices:
            sizes = tuple(map(int, choices.split("x")))
            actions[name] = spaces.Discrete(sizes, is_scalar=len(sizes) == 1)
        elif kind == "binary":
            actions[name] = spaces.MultiBinary((int(count),))
        else:
            actions[name] = spaces.Box.unbounded(int(count))
    return actions


def as_trained(stated: str) -> str:
    """Named actions as the one space that they merge into."""
    actions = list(named(stated).values())
    choices = [space for space in actions if isinstance(space, spaces.Discrete)]
    if len(choices) < len(actions):
        return "continuous"
    return ",".join(str(size) for space in choices for size in space.sizes) or stated


def apply(network: ir.Network, stated: str) -> ir.Network:
    """The network with `action` as its default output. A space that was read must be the stated one."""
    actions = named(stated)
    if not network.policy.heads:
        network = _with_head(network, as_trained(stated))
    if actions and len(network.policy.heads) == 1:
        network = _split(network, actions)
    elif not all(stated in _spellings(head.space) for head in network.policy.heads):
        known = errors.listing(str(head.space) for head in network.policy.heads)
        raise errors.RefusedError(
            f"--actions says {stated}, but this policy's action was read as {known}. Leave --actions out."
        )
    return replace(network, default=("action",))


def _split(network: ir.Network, actions: spaces.Spaces) -> ir.Network:
    """An output for each action, in the place of the merged one."""
    [merged] = network.policy.heads
    heads = tuple(merged_actions.split(merged, actions))
    others = [port for port in network.outputs if port.name != merged.name]
    if taken := actions.keys() & {port.name for port in (*network.inputs, *others)}:
        raise errors.RefusedError(
            f"--actions: the graph already has an input or output called {errors.listing(sorted(taken))}. "
            "Give the action another name."
        )
    ports = [ir.Port(x.name, x.action, f"the deterministic action, {x.space}", "action") for x in heads]
    return replace(network, outputs=(*ports, *others), policy=replace(network.policy, heads=heads))


def _spellings(space: spaces.Space) -> list[str]:
    if isinstance(space, spaces.Discrete):
        sizes = ",".join(map(str, space.sizes))
        return [sizes, "discrete"] if len(space.sizes) == 1 else [sizes]
    return ["continuous"] if isinstance(space, spaces.Box) else []


def _with_head(network: ir.Network, stated: str) -> ir.Network:
    own = network.output("action")
    port = own or network.output("logits")
    if (
        not port
        or (own and stated != "continuous")
        or port.value.rank != 2
        or isinstance(port.value.shape[1], ir.Dim)
        or not port.value.is_float
    ):
        names = errors.listing(port.name for port in network.outputs)
        raise errors.RefusedError(
            "--actions makes an `action` from a flat float output named `logits`, which does not fit this "
            f"network with its {names}. Leave --actions out."
        )
    scores = action = port.value
    space: spaces.Space = spaces.Box.unbounded(scores.width)
    notes = network.notes
    if sizes := reading.stated_sizes(stated, scores.width):
        space = spaces.Discrete(sizes, is_scalar=len(sizes) == 1)
        action = ir.apply(ops.BestChoice(sizes, space.is_scalar), scores)
        notes += (ir.Note("inside", "action", "argmax"),)
    made = ir.Port("action", action, f"the deterministic action, {space}", "action")
    head = ir.Head("action", space, scores, action, action)
    others = [each for each in network.outputs if each is not own]
    policy = replace(network.policy, heads=(head,))
    return replace(network, outputs=(*others, made), policy=policy, notes=notes)
