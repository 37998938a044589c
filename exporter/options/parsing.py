"""Turns the keywords of a call into `Options`, and refuses those that cannot be used together."""

from collections.abc import Mapping
from typing import Any

from ..adapters import errors
from ..targets import targets
from .declarations import DECLARED, Options, flag

_LOWEST_CALIBRATION_OPSET = 13


def parse(keywords: Mapping[str, object]) -> Options:
    """Check the keywords of a call, or the flags of a command. None stands for an option's default."""
    given: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in DECLARED:
            raise errors.RefusedError(f"there is no option '{name}'. {errors.suggestion(name, DECLARED)}")
        if value is not None:
            given[name] = DECLARED[name].parse(value, flag(name))
    if "target" in given:
        given = targets.with_defaults(given["target"], given)
    if given.pop("strict", False):
        given.setdefault("require", "recorded")
    options = Options(**given)
    _check_together(options)
    return options


def _check_together(options: Options) -> None:
    if options.target:
        targets.check_options(options.target, options.batch_size, options.opset, options.external_data)
    if options.calibrate and options.precision != "int8":
        raise errors.RefusedError("--calibrate quantises to int8. Add --precision int8.")
    if options.calibrate and (options.opset or _LOWEST_CALIBRATION_OPSET) < _LOWEST_CALIBRATION_OPSET:
        raise errors.RefusedError(
            "--calibrate gives each channel its own scale, "
            f"which needs --opset {_LOWEST_CALIBRATION_OPSET} or newer."
        )
    for first, second, clash in (
        ("--config", "--no-config", options.config and options.no_config),
        ("--expect", "--reference", options.expect and options.reference is not None),
        ("--model", "--spec", options.model is not None and options.spec),
        ("--model", "--reference", options.model is not None and options.reference is not None),
        ("--model", "--activation", options.model is not None and options.activation),
        ("--input", "example_inputs=", options.input and options.example_inputs is not None),
        ("--outputs", "--target", options.outputs and options.target),
    ):
        if clash:
            raise errors.RefusedError(f"{first} and {second} cannot be used together. Leave one out.")
