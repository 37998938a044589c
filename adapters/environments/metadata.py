"""An environment under the keys that deploy programs read. docs/robots.md says which are mjlab's."""

import itertools
import math
from collections.abc import Sequence

import msgspec
import numpy as np

from ..formats.containers.checkpoint import Data
from . import terms
from .terms import Environment, Group, Robot, Term

_NO_CLIP = (-math.inf, math.inf)


def of(
    environment: Environment, groups: Sequence[Group], actions: Sequence[Term], joints: list[str] | None
) -> dict[str, Data]:
    """A key is left out if the files do not state all of it. `joints` are those that the user named."""
    observed = [term for group in groups for term in group.terms]
    of_joints = [term for term in (*actions, *observed) if term.asset]
    robot = environment.robot
    # Deploy programs take the joints' names for the order of the observation too.
    is_shared = all(term.columns == of_joints[0].columns for term in of_joints)
    stated = (of_joints[0].columns if of_joints and is_shared else None) or robot.joints
    order = joints or stated
    is_known = bool(order) and set(order or ()) <= set(robot.joints or order or ())
    found = _of_joints(robot, order) if order and is_known else _of_patterns(robot)
    found = {"joint_names": stated} | found
    found |= _of_observations(groups, observed) if observed else {}
    found |= _of_actions(actions, robot, order) if actions else {}
    found["command_names"] = environment.commands or None
    found |= {"physics_dt": environment.physics_dt, "decimation": environment.decimation}
    if environment.physics_dt and environment.decimation:
        period = environment.physics_dt * environment.decimation
        found |= {"control_dt": period, "control_rate_hz": 1 / period}
    return {key: tidy(value) for key, value in found.items() if value is not None}


def tidy(value: Data, endless: type[str] | None = str) -> Data:
    """Numbers with the digits of a float32, which is what the simulator had. JSON has no infinity."""
    if isinstance(value, dict):
        return {key: tidy(item, endless) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [tidy(item, endless) for item in value]
    if isinstance(value, float):
        return float(str(np.float32(value))) if math.isfinite(value) else endless and str(value)
    return value


def _whole(values: Sequence[Data]) -> list[Data] | None:
    return None if any(value is None for value in values) else list(values)


def _of_joints(robot: Robot, order: list[str]) -> dict[str, Data]:
    pose = robot.pose and [terms.of_joint(robot.pose, joint, 0.0) for joint in order]
    return {"default_joint_pos": pose} | _gains("joint", robot, order)


def _gains(prefix: str, robot: Robot, order: Sequence[str]) -> dict[str, Data]:
    return {
        f"{prefix}_{kind}": _whole([robot.gain(joint, kind) for joint in order])
        for kind in ("stiffness", "damping")
    }


def _of_patterns(robot: Robot) -> dict[str, Data]:
    return {
        "default_joint_pos_patterns": robot.pose,
        "actuators": msgspec.to_builtins(robot.actuators) or None,
    }


def _slices(widths: Sequence[int | str]) -> list[tuple[int, int]] | None:
    numbers = [width for width in widths if isinstance(width, int)]
    edges = [0, *itertools.accumulate(numbers)]
    return list(itertools.pairwise(edges)) if len(numbers) == len(widths) else None


def _of_observations(groups: Sequence[Group], observed: Sequence[Term]) -> dict[str, Data]:
    is_by_time = any(group.is_by_time for group in groups)
    widths = [x.steps * x.width if isinstance(x.width, int) else x.width for x in observed]
    return {
        "observation_names": [term.name for term in observed],
        "observation_terms_slice": None if is_by_time else _slices(widths),
        "observation_terms_scale": [term.scale for term in observed],
        "observation_terms_clip": [term.clip or _NO_CLIP for term in observed],
        "observation_terms_history_length": [term.history for term in observed],
        "observation_terms_flatten_history_dim": [1] * len(observed),
        "observation_terms_joint_names": {x.name: x.columns for x in observed if x.columns} or None,
        "observation_history_order": "time" if is_by_time else None,
    }


def _of_actions(actions: Sequence[Term], robot: Robot, order: list[str] | None) -> dict[str, Data]:
    slices = _slices([term.width for term in actions])
    found: dict[str, Data] = {"action_terms": [term.name for term in actions], "action_terms_slice": slices}
    found["action_terms_class"] = _whole([term.function.rpartition(".")[2] or None for term in actions])
    if by_pattern := {term.name: term.scale for term in actions if isinstance(term.scale, dict)}:
        found["action_scale_patterns"] = by_pattern
    if slices:
        found["action_names"] = [name for term in actions for name in _column_names(term)]
        found["action_scale"], found["action_offset"] = (_joined(actions, key) for key in ("scale", "offset"))
        if any(term.clip for term in actions):
            found["action_clip"] = _joined(actions, "clip", _NO_CLIP)
    if len(actions) == 1 and isinstance(actions[0].scale, float):
        found["action_scale"] = actions[0].scale  # as mjlab has it
    if all(term.columns for term in actions) and found["action_names"] != order:
        found |= _gains("action", robot, found["action_names"])
    return found


def _column_names(term: Term) -> list[str]:
    if term.columns or term.width == 1:
        return term.columns or [term.name]
    return [f"{term.name}[{column}]" for column in range(int(term.width))]


def _joined(actions: Sequence[Term], key: str, otherwise: Data = None) -> list[Data] | None:
    """A value for each column of the whole action."""
    values: list[Data] = []
    for term in actions:
        value = otherwise if getattr(term, key) is None else getattr(term, key)
        value = None if isinstance(value, dict) else value
        values += value if isinstance(value, list) else [value] * int(term.width)
    return _whole(values)
