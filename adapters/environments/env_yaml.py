"""params/env.yaml: an environment's config, as Isaac Lab and mjlab dump it.

It has the terms in their order, but names most joints by patterns, and states no width. That of a library's
own function is known here.
"""

import math
import re
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from ..formats.containers.checkpoint import Data, dig
from . import terms
from .terms import Actuator, Environment, Group, Limits, Robot, Term

_OF_THE_LIBRARIES = r"(?:isaaclab|omni\.isaac\.lab|mjlab)\.(?:envs\.mdp|sensors)\.[\w.]+\.(\w+)"
_WIDTHS = {
    **dict.fromkeys(("base_pos_z", "current_time_s", "remaining_time_s"), 1),
    **dict.fromkeys(("BinaryJointPositionAction", "BinaryJointVelocityAction"), 1),
    **dict.fromkeys(
        ("base_lin_vel", "base_ang_vel", "projected_gravity", "projected_gravity_from_sensor"), 3
    ),
    **dict.fromkeys(("root_pos_w", "root_lin_vel_w", "root_ang_vel_w"), 3),
    **dict.fromkeys(("imu_ang_vel", "imu_lin_acc", "imu_projected_gravity"), 3),
    **dict.fromkeys(("UniformVelocityCommand", "NormalVelocityCommand"), 3),
    **dict.fromkeys(
        ("root_quat_w", "imu_orientation", "UniformPose2dCommand", "TerrainBasedPose2dCommand"), 4
    ),
    "UniformPoseCommand": 7,
}
_OF_JOINTS = r"joint_(pos|pos_rel|pos_limit_normalized|vel|vel_rel|effort)"
_OF_THREE_AXES = (
    r"(lin_vel|ang_vel|lin_acc|accel|gyro)$"  # mjlab's sensors, whose kinds are in the robot's XML
)
# Each of these gives clip(action * scale + offset). The default of some is their offset, if they ask for it.
_JOINT_ACTIONS = {
    "JointPositionAction": "joint_pos",
    "JointVelocityAction": "joint_vel",
    "JointEffortAction": None,
    "RelativeJointPositionAction": None,
}


class _Joints(Struct):
    """A SceneEntityCfg. Its ids are a slice, unless they are given in place of names."""

    name: str = "robot"
    joint_names: str | list[str] | None = None
    joint_ids: Data = None
    preserve_order: bool = False


class _Observation(Struct):
    func: str
    params: dict[str, Data] = {}
    modifiers: Data = None
    clip: Limits | None = None
    scale: float | list[float] | None = None
    history_length: int = 0
    flatten_history_dim: bool = True


class _Action(Struct):
    """mjlab names no class, and has entities and actuators where Isaac Lab has assets and joints."""

    class_type: str = ""
    asset_name: str | None = None
    entity_name: str = "robot"
    joint_names: list[str] | None = None
    actuator_names: list[str] | None = None
    preserve_order: bool = False
    scale: float | dict[str, float] = 1.0
    offset: float | dict[str, float] = 0.0
    clip: dict[str, Limits] | None = None
    use_default_offset: bool = False
    use_zero_offset: bool = False


def read(tree: Data, described: Mapping[str, list[str]], typed: list[str] | None) -> Environment:
    """`described` has robots' joints in the simulator's order. The user's `typed` ones stand in for those."""
    scene = _table(dig(tree, "scene", "entities") or dig(tree, "scene"))
    # An environment without managers keeps its robot at the top.
    assets = {name: x for name, x in (_table(tree) | scene).items() if dig(x, "init_state", "joint_pos")}
    listed = {name: dig(x, "joint_ordering") for name, x in assets.items()}
    orders = {name: _typed(x, list[str]) for name, x in listed.items() if isinstance(x, list)} | dict(
        described
    )
    if typed and not orders:
        orders = {next(iter(assets)) if len(assets) == 1 else "robot": typed}
    reader = _Reader(tree, assets, orders)
    actions = [reader.action(name, x) for name, x in _table(dig(tree, "actions")).items() if x is not None]
    groups = _table(dig(tree, "observations"))
    return Environment(
        groups={name: reader.group(x, actions) for name, x in groups.items() if isinstance(x, dict)},
        actions=actions,
        robots={name: _robot(x, orders.get(name)) for name, x in assets.items()},
        commands=[name for name, x in _table(dig(tree, "commands")).items() if x is not None],
        physics_dt=_typed(dig(tree, "sim", "dt") or dig(tree, "sim", "mujoco", "timestep"), float | None),
        decimation=_typed(dig(tree, "decimation"), int | None),
    )


def _typed(value: Data, kind: Data) -> Data:
    return msgspec.convert(value, kind, strict=False)  # YAML takes 5e-3 for a text


def _table(value: Data) -> dict[str, Data]:
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def _own_name(function: object) -> str:
    """That of one of the libraries' functions or classes. Anyone else's has none, whatever it is called."""
    match = re.fullmatch(_OF_THE_LIBRARIES, str(function).replace(":", "."))
    return match[1] if match else ""


def _robot(asset: Data, joints: list[str] | None) -> Robot:
    listed = dig(asset, "articulation", "actuators") or _table(dig(asset, "actuators")).values()
    actuators = [
        {
            "joints": dig(x, "joint_names_expr") or dig(x, "target_names_expr") or [],
            "stiffness": dig(x, "stiffness"),
            "damping": dig(x, "damping"),
        }
        for x in listed
    ]
    return Robot(joints, _defaults(asset, "joint_pos"), _typed(actuators, list[Actuator]))


def _defaults(asset: Data, quantity: str) -> dict[str, float] | None:
    """The joints' default positions or velocities, by pattern. mjlab matches only the start of a name."""
    if (stated := dig(asset, "init_state", quantity)) is None:
        return None
    values = msgspec.convert(stated, dict[str, float], strict=False)
    if "spec_fn" not in asset:
        return values
    return {x if x == ".*" else f"({x}).*" if "|" in x else f"{x}.*": value for x, value in values.items()}


class _Reader(Struct, frozen=True):
    tree: Data
    assets: Mapping[str, Data]
    orders: Mapping[str, list[str]]

    def group(self, stated: dict[str, Data], actions: list[Term]) -> Group | None:
        listed = _table(stated.get("terms", stated))
        found, history = [], _typed(stated.get("history_length"), int | None)
        for name, item in listed.items():
            if not isinstance(item, dict):
                continue
            term = _typed(item, _Observation)
            if history is not None:
                term.history_length = history
                term.flatten_history_dim = stated.get("flatten_history_dim", True)
            if term.history_length and not term.flatten_history_dim:
                return None
            found.append(self._observation(name, term, actions))
        if not stated.get("concatenate_terms", True):
            return None
        return Group(found, is_by_time=bool(history) and stated.get("history_order") == "time")

    def _observation(self, name: str, stated: _Observation, actions: list[Term]) -> Term:
        own, params = _own_name(stated.func), stated.params
        term = Term(
            name=name,
            function=stated.func.replace(":", "."),
            width=_WIDTHS.get(own, f"{stated.func} of {params}"),
            history=stated.history_length,
            scale=1.0 if stated.scale is None else stated.scale,
            clip=stated.clip,
            has_modifiers=bool(stated.modifiers),
        )
        if re.fullmatch(_OF_JOINTS, own):
            joints = _typed(params.get("asset_cfg") or {}, _Joints)
            self._select(term, joints)
            term.offset = (
                _defaults(self.assets.get(joints.name), own.removesuffix("_rel"))
                if own.endswith("_rel")
                else None
            )
        elif own == "last_action":
            chosen = [x for x in actions if params.get("action_name") in (None, x.name)]
            term.width = chosen[0].width if len(chosen) == 1 else terms.WHOLE_ACTION
        elif own == "generated_commands":
            command = dig(self.tree, "commands", str(params.get("command_name")))
            term.width = _WIDTHS.get(_own_name(dig(command, "class_type")), term.width)
            term.usual_width = 3 if dig(command, "ranges", "lin_vel_x") else None
        elif own == "builtin_sensor" and re.search(_OF_THREE_AXES, str(params.get("sensor_name"))):
            term.usual_width = 3
        elif own == "height_scan":
            term.width = self._rays(params) or term.width
        return term

    def _rays(self, params: dict[str, Data]) -> int | None:
        """Of a grid. The two libraries round its sides differently."""
        if name := params.get("sensor_name"):
            sensor = next(
                (x for x in dig(self.tree, "scene", "sensors", default=[]) if dig(x, "name") == name), None
            )
            grid, frames = dig(sensor, "pattern"), dig(sensor, "frame")
            count, margin = len(frames) if isinstance(frames, list) else 1, 0.5
        else:
            grid = dig(self.tree, "scene", str(dig(params, "sensor_cfg", "name")), "pattern_cfg")
            count, margin = int(_own_name(dig(grid, "func")) == "grid_pattern"), 1e-8
        if not (dig(grid, "size") and dig(grid, "resolution")):
            return None
        sides, step = _typed(grid["size"], list[float]), _typed(grid["resolution"], float)
        return count * math.prod(math.ceil(side / step + margin) for side in sides)

    def action(self, name: str, item: Data) -> Term:
        kind = str(dig(item, "class_type") or "").replace(":", ".")
        own = _own_name(kind)
        term = Term(name=name, function=kind, width=_WIDTHS.get(own, f"the action {name}"))
        is_mjlabs = not kind and "actuator_names" in _table(item) and "use_default_offset" in item
        if own not in _JOINT_ACTIONS and not (is_mjlabs and name in _JOINT_ACTIONS.values()):
            return term
        stated = _typed(item, _Action)
        asset = stated.asset_name or stated.entity_name
        if is_mjlabs:  # only the joints that have an actuator, always in the simulator's order
            term.asset = asset
            if asset in self.orders:
                driven = [x for each in _robot(self.assets[asset], None).actuators for x in each.joints]
                term.columns = terms.matching(
                    stated.actuator_names, terms.matching(driven, self.orders[asset])
                )
                term.width = len(term.columns)
        else:
            self._select(term, _Joints(asset, stated.joint_names, None, stated.preserve_order))
        term.scale, term.clip, term.offset = stated.scale, stated.clip, stated.offset
        if stated.use_zero_offset:
            term.offset = 0.0
        elif stated.use_default_offset and (default := name if is_mjlabs else _JOINT_ACTIONS[own]):
            term.offset = _defaults(self.assets.get(asset), default)
        return term

    def _select(self, term: Term, wanted: _Joints) -> None:
        """Give a term a column for each joint that it names, in the simulator's order unless it says."""
        named, order = wanted.joint_names, self.orders.get(wanted.name)
        patterns = [named] if isinstance(named, str) else named or [".*"]
        ids: list[Data] = wanted.joint_ids if isinstance(wanted.joint_ids, list) else [None]
        term.asset = wanted.name
        if not named and any(index is not None for index in ids):
            if None not in ids:  # or else it is a slice, which only its width could tell
                term.width, term.columns = len(ids), order and [order[index] for index in ids]
        elif order:
            term.columns = terms.matching(patterns, order, wanted.preserve_order)
            term.width = len(term.columns)
        elif all(map(terms.is_name, patterns)):
            term.width = len(patterns)
            term.columns = patterns if wanted.preserve_order or len(patterns) == 1 else None
        else:
            term.width = f"the joints {sorted(patterns)} of {wanted.name}"
