"""An environment as its files state it. None stands for whatever they do not."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypeVar

from msgspec import Struct, field

from ..errors import RefusedError, listing

T = TypeVar("T")
Limits: TypeAlias = tuple[float, float]
# One value for all columns, one for each, or one for the joints that each pattern matches.
PerColumn: TypeAlias = T | list[T] | dict[str, T]

WHOLE_ACTION = "the whole action"  # as a width
_LONGEST_NAME = 128
_MOST_REPEATS = 4


class Term(Struct, kw_only=True):
    """A part of the observation or of the action. `function` is the dotted name of what computes it.

    `width` is that of one step. As a text it is a count that the files do not give, such as that of the
    robot's joints. Equal texts are equal counts. `asset` is the robot, if each column is one of its joints,
    and `columns` are their names in order.
    """

    name: str
    function: str
    width: int | str
    usual_width: int | None = None  # of an open one, which holds only if the widths then add up
    history: int = 0
    asset: str | None = None
    columns: list[str] | None = None
    scale: PerColumn[float] | None = None
    offset: PerColumn[float] | None = None
    clip: PerColumn[Limits] | None = None
    has_modifiers: bool = False

    @property
    def steps(self) -> int:
        return max(self.history, 1)


class Group(Struct):
    """Terms side by side. Each has its own history together, unless the group `is_by_time`."""

    terms: list[Term]
    is_by_time: bool = False


class Actuator(Struct, frozen=True):
    """The gains of the joints that these patterns match."""

    joints: list[str]
    stiffness: float | dict[str, float] | None
    damping: float | dict[str, float] | None


class Robot(Struct):
    """`joints` are in the simulator's order. The first actuator that states a joint's gain has it."""

    joints: list[str] | None = None
    pose: dict[str, float] | None = None
    actuators: list[Actuator] = field(default_factory=list)

    def gain(self, joint: str, kind: str) -> float | None:
        own = (getattr(each, kind) for each in self.actuators if matching(each.joints, [joint]))
        gains = (of_joint(gain, joint, None) if isinstance(gain, dict) else gain for gain in own)
        return next((gain for gain in gains if gain is not None), None)

    def check_names(self, joints: Sequence[str], driven: Sequence[str]) -> None:
        """Of names that the user typed. A misspelt one would match no pattern, and so get a pose of 0."""
        of_actuators = [pattern for each in self.actuators for pattern in each.joints]
        if twice := [name for name in joints if joints.count(name) > 1]:
            raise RefusedError(f"they have '{twice[0]}' twice")
        if unmatched := [x for x in (*(self.pose or ()), *of_actuators) if not matching([x], joints)]:
            raise RefusedError(f"none of them matches {listing(unmatched, 3)}")
        if of_actuators and (idle := [name for name in driven if not matching(of_actuators, [name])]):
            raise RefusedError(f"no actuator matches {listing(idle, 3)}")


class Environment(Struct):
    """A group is None if its terms do not make one vector."""

    groups: dict[str, Group | None] = field(default_factory=dict)
    actions: list[Term] = field(default_factory=list)
    robots: dict[str, Robot] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)
    physics_dt: float | None = None
    decimation: int | None = None

    @property
    def robot(self) -> Robot:
        """The one that the actions drive, or else the only one."""
        named = next((term.asset for term in self.actions if term.asset), "robot")
        return self.robots.get(named, next(iter(self.robots.values())) if len(self.robots) == 1 else Robot())


def is_name(pattern: str) -> bool:
    """Whether it can match only itself."""
    return re.fullmatch(r"[\w-]+", pattern) is not None


def matching(patterns: Sequence[str], joints: Sequence[str], by_pattern: bool = False) -> list[str]:
    """The joints that any pattern matches, in their own order or else in that of the patterns."""
    found = dict.fromkeys(joint for pattern in patterns for joint in joints if _matches(pattern, joint))
    return list(found) if by_pattern else [joint for joint in joints if joint in found]


def of_joint(values: Mapping[str, T], joint: str, otherwise: T) -> T:
    return next((value for pattern, value in values.items() if _matches(pattern, joint)), otherwise)


def _matches(pattern: str, joint: str) -> bool:
    """Many repeats, or one of a group, could take Python for ever to match."""
    if is_name(pattern):
        return pattern == joint
    parts = [pattern] if "(" in pattern else pattern.split("|")
    repeats = max(len(re.findall(r"[*+{]|(?<!\()\?", part)) for part in parts)
    is_plain = max(repeats, pattern.count("(")) <= _MOST_REPEATS and not re.search(r"\)[*+{]", pattern)
    if not is_plain or len(joint) > _LONGEST_NAME:
        raise RefusedError(
            f"the pattern {pattern!r:.80} has over {_MOST_REPEATS} repeats or groups, or repeats a group, or "
            f"a joint's name has over {_LONGEST_NAME} characters. Write the joints out."
        )
    return re.fullmatch(pattern, joint) is not None
