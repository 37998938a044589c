"""Hands a jaxpr over as the plain data that `graphs.jax` reads."""

import enum
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.extend import core

from ....graphs.jax.program import Equation, Program, Settings, Variable
from ....ir.tensor import Array
from ...blame import call_model, is_ours, is_users
from ...kinds import Live
from .symbols import Symbols


def program_of(jaxpr: Live, symbols: Symbols) -> Program:
    held = jaxpr.consts if isinstance(jaxpr, core.ClosedJaxpr) else ()
    jaxpr = jaxpr.jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else jaxpr
    variables: dict[Live, Variable] = {}

    def variable(var: Live) -> Variable:
        if var not in variables:
            variables[var] = Variable(
                tuple(map(symbols.size_of, getattr(var.aval, "shape", ()))),
                str(getattr(var.aval, "dtype", "")),
            )
        return variables[var]

    def atom(var: Live) -> Variable | Array:
        return np.asarray(var.val, var.aval.dtype) if isinstance(var, core.Literal) else variable(var)

    equations = [
        Equation(
            equation.primitive.name,
            list(map(atom, equation.invars)),
            list(map(variable, equation.outvars)),
            _settings(equation, symbols),
            partial(_line, equation.source_info.traceback),
        )
        for equation in jaxpr.eqns
    ]
    constants = {variable(var): _numbers(x) for var, x in zip(jaxpr.constvars, held, strict=True)}
    return Program(list(map(variable, jaxpr.invars)), constants, equations, list(map(atom, jaxpr.outvars)))


def _numbers(array: Live) -> Array | None:
    return None if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) else np.asarray(array)


def _settings(equation: Live, symbols: Symbols) -> Settings:
    params = dict(equation.params)
    if equation.primitive.name == "call_hi_primitive":
        params = {"jaxpr": _expanded(equation)}
    if equation.primitive.name == "scan" and "ft_in" in params:  # since JAX 0.11, a tree of its operands
        params["num_consts"], params["num_carry"], _ = map(len, params["ft_in"].unpack())
    return {name: plain for name, x in params.items() if (plain := _plain(x, symbols)) is not None}


def _expanded(equation: Live) -> Live:
    """Newer releases record such functions as searchsorted whole. Each can be written in the others."""

    def expand(*operands: Live) -> Live:
        return call_model(equation.primitive.to_lojax, *operands, **equation.params)

    return jax.make_jaxpr(expand)(*(var.aval for var in equation.invars))


def _plain(setting: Live, symbols: Symbols) -> Live:
    if isinstance(setting, core.Jaxpr | core.ClosedJaxpr):
        return program_of(setting, symbols)
    if jax.export.is_symbolic_dim(setting):
        return symbols.size_of(setting)
    if isinstance(setting, enum.Enum):
        return setting.name
    if hasattr(setting, "_asdict"):
        setting = setting._asdict()
    if isinstance(setting, Mapping):
        return {name: _plain(item, symbols) for name, item in setting.items()}
    if isinstance(setting, tuple | list):
        return tuple(_plain(item, symbols) for item in setting)
    if isinstance(setting, np.generic | np.ndarray) and not setting.ndim:
        return setting.item()
    return setting if isinstance(setting, str | int | float | None) else type(setting).__name__


def _line(traceback: Live) -> str:
    """The innermost place in the user's own code, if the model was running there."""
    for frame in getattr(traceback, "frames", ()):
        path = Path(frame.file_name)
        if is_ours(frame.file_name):
            if path.name == "tracer.py":  # whatever lies further out called the export
                break
        elif is_users(frame.file_name):
            return f"{path.name}, line {frame.line_num}"
    return ""
