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


def read(tree: Data, orders: Mapping[str, list[str]]) -> Environment:
    """`orders` has the joints of each robot in the simulator's order, where something else states it."""
    scene = _table(dig(tree, "scene", "entities") or dig(tree, "scene"))
    # An environment without managers keeps its robot at the top.
    assets = {name: x for name, x in (_table(tree) | scene).items() if dig(x, "init_state", "joint_pos")}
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
    pose = _typed(dig(asset, "init_state", "joint_pos"), dict[str, float])
    return Robot(joints, pose, _typed(actuators, list[Actuator]))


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
                self._default(joints.name, own.removesuffix("_rel")) if own.endswith("_rel") else None
            )
        elif own == "last_action":
            chosen = [x for x in actions if params.get("action_name") in (None, x.name)]
            term.width = chosen[0].width if len(chosen) == 1 else terms.WHOLE_ACTION
        elif own == "generated_commands":
            kind = dig(self.tree, "commands", str(params.get("command_name")), "class_type")
            term.width = _WIDTHS.get(_own_name(kind), term.width)
        elif own == "height_scan":
            grid = dig(self.tree, "scene", dig(params, "sensor_cfg", "name"), "pattern_cfg")
            if _own_name(dig(grid, "func")) == "grid_pattern":
                sides, step = _typed(grid["size"], list[float]), _typed(grid["resolution"], float)
                term.width = math.prod(math.ceil((side + 1e-9) / step) for side in sides)
        return term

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
            term.offset = self._default(asset, default)
        return term

    def _default(self, asset: str, quantity: str) -> dict[str, float] | None:
        """The joints' default positions or velocities, by pattern."""
        stated = dig(self.assets, asset, "init_state", quantity)
        return None if stated is None else msgspec.convert(stated, dict[str, float], strict=False)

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
