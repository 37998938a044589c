"""Statements that bear on a model through the process, and through no name that the model reads."""

import ast
import re
from collections.abc import Iterable, Iterator

from . import names
from .effects import Change
from .program import Script

_FRAMEWORKS = ("torch", "jax", "flax", "equinox", "keras", "tensorflow", "numpy", "math")
_OF_THE_MACHINE = {"backends", "cuda", "cudnn", "config", "_dynamo", "_inductor", "multiprocessing", "random"}
_SETTERS = (
    r"\b(set_default_dtype|set_floatx|set_epsilon|set_image_data_format"
    r"|get_custom_objects|register_module_\w+_hook)\(|set_default_tensor_type\(.?torch.Double"
    r"|config\.update\('jax_enable_x64|^sys\.argv\b|^globals\(\)\["
)
_READ_BY_FRAMEWORKS = {"JAX_ENABLE_X64"}
_NEVER_DRAWING = (
    r"print|device|is_available|ArgumentParser|add_argument|parse_args|getLogger|range|len|\w*seed\w*"
)


def sets_the_process(node: ast.stmt, changes: Iterable[Change]) -> bool:
    """Whether it patches a framework, changes one of its defaults, or may bind any name at all."""
    for change in changes:
        is_framework = change.script.libraries.get(change.path[0]) in _FRAMEWORKS
        if is_framework and not change.rebinds and not _OF_THE_MACHINE & set(change.path):
            return True
    if any(isinstance(x, ast.Call) and _binds_any_name(x) for x in names.nodes_run([node], (ast.ClassDef,))):
        return True
    return isinstance(node, ast.Expr | ast.Assign) and bool(re.search(_SETTERS, ast.unparse(node)))


def _binds_any_name(call: ast.Call) -> bool:
    return ast.unparse(call.func) in ("exec", "globals().update", "locals().update")


def extends_the_path(node: ast.stmt) -> bool:
    paths = (names.path_of(x) for x in names.nodes_run([node]) if isinstance(x, ast.Attribute))
    return any(path[:2] == ("sys", "path") for path in paths)


def is_seeding(node: ast.stmt, script: Script) -> bool:
    """`env.seed(0)` seeds that object alone."""
    if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
        return False
    path = names.path_of(node.value.func)
    return bool(path) and "seed" in path[-1] and (len(path) == 1 or path[0] in script.libraries)


def may_draw(node: ast.stmt) -> bool:
    is_definition = isinstance(node, ast.ClassDef | names.Function)
    calls = [] if is_definition else names.calls(node)
    return any(not re.fullmatch(_NEVER_DRAWING, names.callee(call)) for call in calls)


def variables_set(nodes: Iterable[ast.AST]) -> set[str]:
    """Those of the environment."""
    return {name for node in nodes for name, is_set in _variables(node) if is_set}


def variables_read(scripts: Iterable[Script]) -> set[str]:
    nodes = (node for script in scripts for node in script.nodes)
    return _READ_BY_FRAMEWORKS | {name for node in nodes for name, is_set in _variables(node) if not is_set}


def _variables(top: ast.AST) -> Iterator[tuple[str, bool]]:
    for node in ast.walk(top):
        match node:
            case ast.Subscript(table, ast.Constant(str(name))) if names.last_name(table) == "environ":
                yield name, not isinstance(node.ctx, ast.Load)
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                ending = names.path_of(function)[-2:]
                if ending == ("environ", "setdefault"):
                    yield name, True
                elif ending == ("environ", "get") or ending[-1:] == ("getenv",):
                    yield name, False
