"""IO_descriptors.yaml, which Isaac Lab writes from the running environment.

It has the widths and the joints' order. But it names each term after its function, silently lacks those that
have no descriptor, and has gains of 0 for a joint whose controller is not the simulator's own.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import Struct

from ..errors import RefusedError
from ..formats.containers.checkpoint import Data
from .terms import Actuator, Environment, Group, Limits, Robot, Term


class _Overloads(Struct):
    scale: float | list[float] | None = None
    clip: Limits | None = None
    history_length: int = 0
    flatten_history_dim: bool = True


class _Observation(Struct):
    name: str
    shape: tuple[int]
    full_path: str = ""
    overloads: _Overloads = msgspec.field(default_factory=_Overloads)
    extras: dict[str, Data] = {}
    joint_names: list[str] | None = None
    joint_pos_offsets: list[float] | None = None
    joint_vel_offsets: list[float] | None = None


class _Action(Struct):
    name: str
    shape: tuple[int]
    full_path: str = ""
    action_type: str = "JointAction"
    joint_names: list[str] | None = None
    scale: Data = None
    offset: Data = None
    clip: Data = None


class _Articulation(Struct):
    joint_names: list[str]
    default_joint_pos: list[float] | None = None
    default_joint_stiffness: list[float] | None = None
    default_joint_damping: list[float] | None = None


class _Scene(Struct):
    physics_dt: float | None = None
    decimation: int | None = None


class _File(Struct):
    observations: dict[str, list[_Observation]]
    actions: list[_Action]
    articulations: dict[str, _Articulation] = {}
    scene: _Scene = msgspec.field(default_factory=_Scene)


def read(tree: Data) -> Environment:
    file = msgspec.convert(tree, _File, strict=False)
    robots = {name: _robot(x) for name, x in file.articulations.items()}

    def asset(joints: Sequence[str] | None) -> str | None:
        owners = (name for name, robot in robots.items() if set(joints or ()) <= set(robot.joints or ()))
        return next(owners, "robot") if joints else None

    groups: dict[str, Group | None] = {}
    for name, listed in file.observations.items():
        is_flat = all(x.overloads.flatten_history_dim or not x.overloads.history_length for x in listed)
        groups[name] = Group([_observation(x, asset(x.joint_names)) for x in listed]) if is_flat else None
    actions = [_action(x, asset(x.joint_names)) for x in file.actions]
    return Environment(groups, actions, robots, [], file.scene.physics_dt, file.scene.decimation)


def _observation(stated: _Observation, asset: str | None) -> Term:
    overloads = stated.overloads
    return Term(
        name=stated.name,
        function=stated.full_path,
        width=stated.shape[0],
        history=overloads.history_length,
        asset=asset,
        columns=stated.joint_names,
        scale=1.0 if overloads.scale is None else overloads.scale,
        offset=stated.joint_pos_offsets or stated.joint_vel_offsets,
        clip=overloads.clip,
        has_modifiers=bool(stated.extras.get("modifiers")),
    )


def _action(stated: _Action, asset: str | None) -> Term:
    """Of any other kind than a joint action, the scale and the joints are not those of its columns."""
    term = Term(name=stated.name, function=stated.full_path, width=stated.shape[0])
    if stated.action_type == "JointAction":
        term.asset, term.columns = asset, stated.joint_names
        term.scale, term.offset = (
            msgspec.convert(x, float | list[float] | None, strict=False)
            for x in (stated.scale, stated.offset)
        )
        term.clip = msgspec.convert(stated.clip, list[Limits] | None, strict=False)
    return term


def _robot(stated: _Articulation) -> Robot:
    joints, pose = stated.joint_names, stated.default_joint_pos
    stiffnesses, dampings = stated.default_joint_stiffness, stated.default_joint_damping
    rows = zip(joints, stiffnesses, dampings, strict=True) if stiffnesses and dampings else ()
    actuators = [
        Actuator([joint], stiffness, damping) for joint, stiffness, damping in rows if stiffness or damping
    ]
    return Robot(joints, dict(zip(joints, pose, strict=True)) if pose else None, actuators)


def merge(config: Environment, described: Environment) -> None:
    """Add to what env.yaml states. Its own numbers stay, as the others may have been randomised."""
    for key in ("physics_dt", "decimation"):
        setattr(config, key, _agreed(key, getattr(config, key), getattr(described, key)))
    for name, robot in described.robots.items():
        own = config.robots.setdefault(name, Robot(robot.joints, robot.pose))
        own.actuators = [*own.actuators, *robot.actuators]
    config.actions = _merged(config.actions, described.actions)
    for name, group in described.groups.items():
        if name not in config.groups:
            config.groups[name] = group
        elif group and (stated := config.groups[name]):
            stated.terms = _merged(stated.terms, group.terms)


def _merged(stated: list[Term], described: list[Term]) -> list[Term]:
    """Terms of one function are paired in their order, if all of them have a descriptor."""
    if not stated:
        return described
    paired: list[tuple[Term, Term]] = []
    for function in dict.fromkeys(x.function for x in described):
        own, others = ([x for x in side if x.function == function] for side in (stated, described))
        if len(others) > len(own):
            raise _disagreement(f"on whether there is a term {others[-1].name}")
        paired += zip(own, others, strict=True) if len(own) == len(others) else ()
    paired.sort(key=lambda pair: [id(x) for x in stated].index(id(pair[0])))
    if [other for _, other in paired] != [x for x in described if any(x is other for _, other in paired)]:
        raise _disagreement("on the order of the terms")
    for term, other in paired:
        width = term.width if isinstance(term.width, int) else None
        term.width = _agreed(f"the width of {term.name}", width, other.width)
        term.columns = _agreed(f"the joints of {term.name}", term.columns, other.columns)
        if not isinstance(term.scale, dict):
            term.scale = _agreed(f"the scale of {term.name}", term.scale, other.scale)
        term.asset = term.asset or other.asset
        term.offset = other.offset if term.offset is None else term.offset
        term.clip = term.clip or other.clip
    return stated


def _agreed(what: str, first: Data, second: Data) -> Data:
    if first is None or second is None:
        return second if first is None else first
    is_numeric = np.asarray(first).dtype.kind in "if"
    if not (np.allclose(first, second, rtol=1e-5, atol=0) if is_numeric else first == second):
        raise _disagreement(f"on {what}: {first!s:.200} against {second!s:.200}")
    return first


def _disagreement(what: str) -> RefusedError:
    return RefusedError(f"env.yaml and the IO descriptors disagree {what}. Keep only this run's own files.")
