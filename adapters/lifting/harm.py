"""Tells code that trains, writes or downloads, and so could save over the very checkpoint to export."""

import ast
import re

from . import names
from .program import Program, Routine, Script

_HARMFUL = (
    r"backward|learn|fit(_generator)?|train_on_batch|apply_(updates|gradients)|save(z\w*|_\w+)?|dump"
    r"|tree_serialise_leaves|write_(bytes|text)|rmtree|unlink|urlretrieve|urlopen|hf_hub_download"
)
_REACHES_OUT = r"(wandb|requests|mlflow|subprocess|shutil)\.\w+|os\.(system|remove|rename|replace)|input"
_PREPROCESSING = (
    r"(?i).*(scaler|(?<!auto)encoder|pca|vectori[sz]er|tokeni[sz]er).*\.fit"
    r"|.*save_(hyperparameters|for_backward)"
)


def first_harm(start: ast.AST, script: Script, program: Program, *, is_strict: bool = True) -> str | None:
    """What does harm here, or in the code of the user's that this leads to.

    Unless `is_strict`, a method of an unknown object is not followed: in a constructor, `self.actor.train()`
    sets a mode, whatever else is called `train`.
    """
    pending: list[tuple[list[ast.AST], Script, ast.ClassDef | None]] = [([start], script, None)]
    followed: set[Routine] = set()
    if any(
        isinstance(x, ast.While) and not isinstance(x.test, ast.Compare) for x in names.nodes_run([start])
    ):
        return "a `while` loop"
    while pending:
        body, where, owner = pending.pop()
        for call in (each for node in body for each in names.calls(node)):
            if _is_harmful(call):
                return f"{ast.unparse(call.func):.60}()"
            # A function that is handed on may be called too, as in `app.run(main)`.
            handed = [
                x for x in (*call.args, *(each.value for each in call.keywords)) if isinstance(x, ast.Name)
            ]
            is_followed = (
                is_strict or not names.path_of(call.func)[:-1] or names.is_on_instance(call.func, owner)
            )
            for named in (call.func, *handed) if is_followed else ():
                for routine in set(program.called(named, where, owner)) - followed:
                    followed.add(routine)
                    pending.append((list(routine.node.body), routine.script, routine.owner))
    return None


def _is_harmful(call: ast.Call) -> bool:
    name, spelled = names.callee(call), ast.unparse(call.func)
    if re.fullmatch(_HARMFUL, name):
        return not re.fullmatch(_PREPROCESSING, spelled)
    is_download = any(x.arg == "download" and ast.unparse(x.value) != "False" for x in call.keywords)
    return is_download or bool(re.fullmatch(_REACHES_OUT, spelled)) or _opens_to_write(call)


def _opens_to_write(call: ast.Call) -> bool:
    modes = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    return names.callee(call) == "open" and any(
        isinstance(x, ast.Constant) and x.value in ("w", "wt", "w+", "wb", "w+b", "wb+") for x in modes
    )
