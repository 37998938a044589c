"""--actions: the action space of a network whose checkpoint records none."""

from msgspec.structs import replace

from ..adapters import errors, ir, reading
from ..adapters.ir import ops, spaces

REMEDY = "Say what its output is with --actions: `continuous`, `discrete`, or each branch's size, as in 3,2."


def apply(network: ir.Network, stated: str) -> ir.Network:
    """The network with `action` as its default output. A space that was read must be the stated one."""
    if not network.policy.heads:
        network = _with_head(network, stated)
    elif not all(stated in _spellings(head.space) for head in network.policy.heads):
        known = errors.listing(str(head.space) for head in network.policy.heads)
        raise errors.RefusedError(
            f"--actions says {stated}, but this policy's action was read as {known}. Leave --actions out."
        )
    return replace(network, default=("action",))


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
