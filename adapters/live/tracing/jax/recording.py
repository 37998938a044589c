"""Hands a jaxpr over as the plain data that `graphs.jaxpr` reads."""

import enum
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.extend import core

from ....graphs.jax.program import Equation, Origin, Program, Variable
from ....ir.tensor import Array
from ...kinds import Live

_OURS = Path(__file__).parents[3]


def program_of(jaxpr: Live) -> Program:
    held = jaxpr.consts if isinstance(jaxpr, core.ClosedJaxpr) else ()
    jaxpr = jaxpr.jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else jaxpr
    variables: dict[Live, Variable] = {}

    def variable(var: Live) -> Variable:
        if var not in variables:
            variables[var] = Variable(
                tuple(getattr(var.aval, "shape", ())), str(getattr(var.aval, "dtype", ""))
            )
        return variables[var]

    def atom(var: Live) -> Variable | Array:
        return np.asarray(var.val, var.aval.dtype) if isinstance(var, core.Literal) else variable(var)

    equations = [
        Equation(
            equation.primitive.name,
            list(map(atom, equation.invars)),
            list(map(variable, equation.outvars)),
            {name: plain for name, x in equation.params.items() if (plain := _plain(x)) is not None},
            Origin(_scope(equation.source_info.name_stack), partial(_line, equation.source_info.traceback)),
        )
        for equation in jaxpr.eqns
    ]
    constants = {variable(var): _numbers(x) for var, x in zip(jaxpr.constvars, held, strict=True)}
    return Program(list(map(variable, jaxpr.invars)), constants, equations, list(map(atom, jaxpr.outvars)))


def _numbers(array: Live) -> Array | None:
    return None if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) else np.asarray(array)


def _plain(setting: Live) -> Live:
    if isinstance(setting, core.Jaxpr | core.ClosedJaxpr):
        return program_of(setting)
    if isinstance(setting, enum.Enum):
        return setting.name
    if hasattr(setting, "_asdict"):
        setting = setting._asdict()
    if isinstance(setting, Mapping):
        return {name: _plain(item) for name, item in setting.items()}
    if isinstance(setting, tuple | list):
        return tuple(map(_plain, setting))
    if isinstance(setting, np.generic):
        return setting.item()
    return setting if isinstance(setting, str | int | float | None) else type(setting).__name__


def _scope(stack: Live) -> str:
    """The modules' names, without the formulas of einsums and the transformations that JAX lists too."""
    names = re.sub(r"\w+\(|\)|eqx\.nn\.", "", str(stack)).split("/")
    return "/".join(name for name in names if re.fullmatch(r"\w[\w.]*", name) and "..." not in name)


def _line(traceback: Live) -> str:
    """The innermost place in the user's own code, if the model was running there."""
    for frame in getattr(traceback, "frames", ()):
        path = Path(frame.file_name)
        if path.is_relative_to(_OURS):
            if path.name == "model.py":  # whatever lies further out called the export
                break
        elif not {"site-packages", "dist-packages"} & set(path.parts) and path.name != "contextlib.py":
            return f"{path.name}, line {frame.line_num}"
    return ""
