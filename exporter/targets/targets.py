"""The interfaces that particular consumers expect. A new one is a file and a line in the table."""

from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct, field

from ..adapters import errors, ir
from . import fitting, godot, isaac, rllib, schola, schola_2_1, unity


class Target(Struct, frozen=True):
    """`defaults` are options that the user may still set. The others are the consumer's demands."""

    consumer: str
    shape: Callable[[ir.Network], ir.Network]
    defaults: Mapping[str, object] = field(default_factory=dict)
    batch_size: int | None = None
    has_masks: bool = False
    needs_actions: bool = True  # or else it begins from the network's default output
    needs_dynamic_batch: bool = False
    needs_portable: bool = False
    needs_one_file: bool = False
    newest_opset: int | None = None
    lacks: tuple[str, ...] = ()  # ONNX operators


TARGETS: Mapping[str, Target] = {
    "unity": Target(
        "Unity ML-Agents",
        unity.shape,
        {"opset": 15},
        needs_portable=True,
        has_masks=True,
        needs_dynamic_batch=True,
        lacks=("GRU", "Loop", "Scan", "QuantizeLinear", "DequantizeLinear"),
    ),
    "godot": Target(
        "Godot RL Agents", godot.shape, {"external_data": False}, needs_one_file=True, newest_opset=19
    ),
    "schola-2.1": Target("Unreal's Schola 2.1", schola_2_1.shape),
    "schola": Target("Unreal's Schola 1.1 to 2.0", schola.shape),
    "isaac": Target("Isaac Lab", isaac.shape, batch_size=1, needs_actions=False),
    "rllib": Target("RLlib's own export", rllib.shape, needs_actions=False),
}


def choices() -> str:
    return ", ".join(f"{name} ({target.consumer})" for name, target in TARGETS.items())


def with_defaults(name: str, given: Mapping[str, object]) -> dict[str, object]:
    """The options that were given, and those that the target implies."""
    target = TARGETS[name]
    options = {**target.defaults, **given}
    return options | {"portable": True} if target.needs_portable else options


def check_options(name: str, batch_size: int | None, opset: int | None, external_data: bool | None) -> None:
    """Refuse options that give a file which the consumer cannot load."""
    target = TARGETS[name]
    if target.needs_dynamic_batch and batch_size:
        raise errors.RefusedError(
            f"{target.consumer} runs as many agents at once as ask for a decision, so --target {name} needs "
            "a dynamic batch. Leave --batch-size out."
        )
    if target.needs_one_file and external_data:
        raise errors.RefusedError(f"{target.consumer} loads one file only. Leave --external-data out.")
    if target.newest_opset and opset and opset > target.newest_opset:
        raise errors.RefusedError(
            f"{target.consumer} ships a runtime that cannot load opset {opset}. "
            f"Use --opset {target.newest_opset} or older."
        )


def check_operators(name: str, operators: Iterable[str]) -> None:
    target = TARGETS[name]
    if lacking := sorted(set(operators) & set(target.lacks)):
        raise fitting.misfit(
            name, f"it needs {errors.listing(lacking)}, which {target.consumer} cannot import"
        )
