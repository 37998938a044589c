"""Lays an environment's terms over a network's ports, once their widths add up to the ports'."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from .. import ir
from ..errors import RefusedError, listing, parsing
from ..formats.containers import text
from ..formats.containers.checkpoint import Data, dig
from . import NOT_IN_THE_CHECKPOINT, RunFiles, descriptors, env_yaml, metadata, terms
from .terms import Environment, Group, Term

# Where rsl_rl and rl_games name the groups that the policy observes.
_GROUPS = (
    *(("obs_groups", name) for name in ("student", "actor", "policy")),
    ("params", "env", "obs_groups", "obs"),
)
_ACTIONS = ("action", "actions", "continuous_actions", "deterministic_continuous_actions", "output")


def described(
    network: ir.Network, run: RunFiles, own_names: Mapping[str, str], joints: list[str] | None
) -> ir.Network:
    """With the terms as the parts of its ports, and the metadata. Raises RefusedError if they do not fit.

    `own_names` has the name that a port had before --rename, and `joints` are those that the user named.
    """
    environment = _environment(run, joints)
    with parsing(f"the run's {run.env.name if run.env else 'IO descriptors'}", "Correct it."):
        if joints:
            driven = [name for term in environment.actions for name in term.columns or ()]
            environment.robot.check_names(joints, driven if environment.robot.joints == joints else [])
        output = _action_port(network, own_names)
        actions = environment.actions if output else []
        known = _solved(actions, output, {}) if output and actions else {}
        if output:
            known[terms.WHOLE_ACTION] = output.value.width
        vectors = [port for port in network.inputs if _is_vector(port) and port.stage != "action"]
        others = {own_names.get(port.name, port.name) for port in network.inputs if port not in vectors}
        names = [name for name in _observed(run, environment) if name not in others]
        found = [environment.groups.get(name) for name in names] if len(vectors) == 1 else []
        groups = [group for group in found if group] if all(found) else []
        observed = [term for group in groups for term in group.terms]
        if observed:
            _take_usual_widths(observed, vectors[0], known)
            _solved(observed, vectors[0], known)
        if output and actions:  # again, as the observation may have settled one of their widths
            _solved(actions, output, known)
        for term in (*observed, *actions):
            _by_column(term)
        parts = {
            **({vectors[0].name: _parts(groups)} if observed else {}),
            **({output.name: _parts([Group(actions)])} if output else {}),
        }
        stated = metadata.of(environment, groups, actions, joints)
    return replace(
        network,
        inputs=tuple(replace(port, parts=parts.get(port.name) or port.parts) for port in network.inputs),
        outputs=tuple(replace(port, parts=parts.get(port.name) or port.parts) for port in network.outputs),
        notes=_notes(network.notes, observed, actions, stated),
        metadata=stated,
    )


def _environment(run: RunFiles, joints: list[str] | None) -> Environment:
    running = None
    if run.descriptors:
        with parsing(run.descriptors.name, "Export the descriptors again."):
            running = descriptors.read(text.read(run.descriptors))
    if not run.env:
        return running or Environment()
    orders = {name: x.joints for name, x in running.robots.items() if x.joints} if running else {}
    with parsing(run.env.name, "Correct it."):
        environment = env_yaml.read(text.read(run.env), orders, joints)
        if running:
            descriptors.merge(environment, running)
    return environment


def _observed(run: RunFiles, environment: Environment) -> list[str]:
    agent = text.read(run.agent) if run.agent and run.agent.suffix != ".pkl" else None
    listed = (dig(agent, *keys) for keys in _GROUPS)
    usual = ["policy" if "policy" in environment.groups else "actor"]
    return list(map(str, next((x for x in listed if isinstance(x, list) and x), usual)))


def _is_vector(port: ir.Port) -> bool:
    return port.value.is_float and port.value.rank == 2 and isinstance(port.value.shape[1], int)


def _action_port(network: ir.Network, own_names: Mapping[str, str]) -> ir.Port | None:
    """A model that no trainer wraps gives its action as `logits`."""
    names = _ACTIONS if network.policy.heads else (*_ACTIONS, "logits")
    ports = (port for port in network.outputs if own_names.get(port.name, port.name) in names)
    return next(filter(_is_vector, ports), None)


def _take_usual_widths(listed: Sequence[Term], port: ir.Port, known: dict[str, int]) -> None:
    """If they fill the port exactly, with as many joints as there are actions where those are not counted."""
    usual = {x.width: x.usual_width for x in listed if isinstance(x.width, str) and x.usual_width}
    joints = {
        x.width: known.get(terms.WHOLE_ACTION, 0) for x in listed if isinstance(x.width, str) and x.asset
    }
    counts = joints | usual | known
    widths = [counts.get(x.width) if isinstance(x.width, str) else x.width for x in listed]
    if (
        usual
        and all(widths)
        and sum(x.steps * (n or 0) for x, n in zip(listed, widths, strict=True)) == port.value.width
    ):
        known |= counts


def _solved(listed: Sequence[Term], port: ir.Port, known: dict[str, int]) -> dict[str, int]:
    """Put in the counts that are known. One that is still open is what the other terms leave of the port."""
    for term in listed:
        term.width = known.get(term.width, term.width) if isinstance(term.width, str) else term.width
    stated = sum(x.steps * x.width for x in listed if isinstance(x.width, int))
    open_terms = [x for x in listed if isinstance(x.width, str)]
    left, least = port.value.width - stated, sum(x.steps for x in open_terms)
    is_settled = len({x.width for x in open_terms}) == 1
    if left < least or (left and not open_terms) or (is_settled and left % least):
        widths = (f"{x.name} {x.steps * x.width if isinstance(x.width, int) else '?'}" for x in listed)
        raise RefusedError(
            f"'{port.name}' has {port.value.width} columns, and the widths of the run's terms do not add up "
            f"to that ({listing(widths, 20)}). Keep only this run's own files beside the checkpoint."
        )
    if is_settled:
        known[str(open_terms[0].width)] = left // least
        return _solved(listed, port, known)
    return known


def _by_column(term: Term) -> None:
    """Values by pattern become one for each column, where the columns have names."""
    for key, otherwise in (("scale", 1.0), ("offset", 0.0), ("clip", (-math.inf, math.inf))):
        values = getattr(term, key)
        if isinstance(values, dict) and term.columns:
            setattr(term, key, [terms.of_joint(values, joint, otherwise) for joint in term.columns])
        elif isinstance(values, dict) and list(values) == [".*"]:
            setattr(term, key, values[".*"])
    for values in (term.columns, term.scale, term.offset, term.clip):
        if isinstance(values, list) and isinstance(term.width, int) and len(values) != term.width:
            raise RefusedError(
                f"the term {term.name} has {term.width} columns, but {len(values)} values are stated for "
                "them. Keep only this run's own files beside the checkpoint."
            )


def _parts(groups: Sequence[Group]) -> tuple[ir.Part, ...]:
    """There are none unless each width is known, as nothing else shows that the terms fill the port."""
    if any(isinstance(term.width, str) for group in groups for term in group.terms):
        return ()
    parts: list[ir.Part] = []
    for group in groups:
        ages = range(group.terms[0].steps - 1, -1, -1) if group.is_by_time and group.terms else [None]
        for age, term in ((age, term) for age in ages for term in group.terms):
            start, steps = parts[-1].stop if parts else 0, term.steps if age is None else 1
            name = term.name if not age else f"{term.name}[t-{age}]"
            parts.append(_part(term, name, start, steps))
    return tuple(parts)


def _part(term: Term, name: str, start: int, steps: int) -> ir.Part:
    meaning = term.function.rpartition(".")[2] or term.name
    meaning += ", after its modifiers" if term.has_modifiers else ""
    meaning += f", {steps} steps of {term.width} with the oldest first" if steps > 1 else ""
    scale, offset, clip = (None if isinstance(x, dict) else x for x in (term.scale, term.offset, term.clip))
    low, high = np.moveaxis(np.asarray(clip), -1, 0).tolist() if clip else (None, None)
    numbers = (metadata.tidy(x, endless=None) for x in (scale, offset, low, high))
    return ir.Part(name, start, start + steps * int(term.width), meaning, tuple(term.columns or ()), *numbers)


def _notes(
    notes: Sequence[ir.Note], observed: Sequence[Term], actions: Sequence[Term], stated: Mapping[str, Data]
) -> tuple[ir.Note, ...]:
    found = [note for note in notes if note.text != NOT_IN_THE_CHECKPOINT or not actions]
    if observed:
        step = "take each term of the observation less its offset, clip it, and multiply it by its scale"
        found.append(ir.Note("caller", "observation", step))
    if any(term.scale is not None for term in actions):
        step = "multiply each action by its scale, add its offset, and clip it, as the environment does"
        found.append(ir.Note("caller", "action", step))
    if relative := [term.name for term in actions if "RelativeJointPosition" in term.function]:
        found.append(
            ir.Note("caller", "action", f"then add the joints' present positions to {listing(relative)}")
        )
    if "control_rate_hz" in stated:
        found.append(ir.Note("caller", "network", f"call it {stated['control_rate_hz']:g} times a second"))
    unknown = {
        "the widths of": [x.name for x in (*observed, *actions) if isinstance(x.width, str)],
        "how the environment applies": [x.name for x in actions if x.scale is None],
        "the order of the joints in": [x.name for x in (*observed, *actions) if x.asset and not x.columns],
    }
    for what, names in unknown.items():
        if names:
            remedy = (
                " (give the simulator's order as joint_names, with --metadata-file)"
                if "joints" in what
                else ""
            )
            found.append(ir.Note("unknown", "network", f"{what} {listing(dict.fromkeys(names))}{remedy}"))
    return tuple(found)
