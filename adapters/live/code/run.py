"""One pass through the user's files, which runs the statements that are wanted and passes over the others.

A statement that is passed over takes away each name that it binds or may change. So the model cannot read a
value that the script would not have had: reading such a name makes those statements wanted.
"""

import __future__

import ast
import builtins
import copy
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import ModuleType

from ...errors import RefusedError
from ...lifting import ambient, harm, names
from ...lifting.effects import Change
from ...lifting.files import Statement
from ..blame import blamed_on
from ..kinds import Live
from . import process, sharing, stand_ins
from .names import Names, Waiting
from .sources import Source, Sources

# Statements that cost nothing, and do nothing but bind, as long as they make no call.
_PLAIN = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.FunctionDef)
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef)
# dataclasses look for these in a module's globals, and not through Python's own lookup.
_ALWAYS_IMPORTED = ("typing", "dataclasses")
_OF_THE_MACHINE = r"(?i).*(device|cuda|gpu).*"
_WAY_OUT = "Write the value in the file or in the expression, or use package.module:EXPRESSION to run it all."


class UnavailableError(RefusedError):
    """The model needs a statement that cannot be run."""


class Run:
    """`want` is told of statements that must run, and starts all over. `fail` raises an error."""

    def __init__(
        self,
        sources: Sources,
        wanted: set[Statement],
        want: Callable[[Sequence[Statement]], None],
        fail: Callable[[RefusedError], None],
    ) -> None:
        self._sources, self._wanted, self._want, self._fail = sources, wanted, want, fail
        self.modules: dict[Source, Names] = {}
        self.used: set[Source] = {sources.first}
        self._is_seeded = False
        self._passed: list[Statement] = []
        self.first = self._load(sources.first)
        if setting := [x for x in self._passed if _sets_variable(x) and x not in wanted]:
            read = ambient.variables_read(sources.program.scripts)
            if needed := [x for x in setting if ambient.variables_set([x.node]) & read]:
                want(needed)

    def _load(self, source: Source) -> Names:
        if source not in self.modules:
            self.modules[source] = module = Names(source, self._demand, partial(self._import, source))
            for statement in source.script.statements:
                if source is self._sources.first or not statement.is_main:
                    self._take(module, statement)
        return self.modules[source]

    def _take(self, module: Names, statement: Statement) -> None:
        node = statement.node
        if isinstance(node, names.Import) and self._link(module, statement, node):
            return
        changes = self._sources.changes(statement, module.source)
        if statement in self._wanted or self._is_eager(module, statement, changes):
            try:
                self._run(module, statement)
            except RefusedError as error:
                if _is_star(node):
                    module.failed_star = module.failed_star or error
                elif ambient.sets_the_process(node, changes) or _sets_variable(statement):
                    self._fail(error)
                self._pass(module, statement, changes, error)
        else:
            self._pass(module, statement, changes)

    def _is_eager(self, module: Names, statement: Statement, changes: set[Change]) -> bool:
        node, script = statement.node, module.source.script
        if ambient.sets_the_process(node, changes) or _is_star(node):
            return True
        if ambient.extends_the_path(node) and not isinstance(node, _DEFINITIONS):
            return True
        if statement.is_main:
            return False
        if isinstance(node, names.Import):
            return script.libraries.get(names.imported_name(node.names[0])) in _ALWAYS_IMPORTED
        read = names.read(node)
        if ambient.is_seeding(node, script):
            return all(module.is_ready(name) or name in script.libraries for name in read)
        is_plain = isinstance(node, _PLAIN) and not names.calls(node)
        is_own = not any(change.path[0] in script.libraries for change in changes)
        return is_plain and is_own and all(map(module.is_ready, read))

    def _run(self, module: Names, statement: Statement) -> None:
        node, script = statement.node, module.source.script
        if found := harm.first_harm(node, script, self._sources.program):
            raise UnavailableError(
                f"the model depends on {statement.place}, which runs {found}. Only the script can compute "
                f"that, and it could overwrite your checkpoint, so it was not run. {_WAY_OUT}"
            )
        flags = __future__.annotations.compiler_flag * ("annotations" in script.libraries)
        remedy = f"Only the script can compute that, with its data and its flags. {_WAY_OUT}"
        with blamed_on(f"the model depends on {statement.place}, which", remedy, UnavailableError):
            tree = ast.Module([_without_annotations(node)], [])
            exec(compile(tree, statement.filename, "exec", flags, dont_inherit=True), module.values)
        self.used.add(module.source)
        self._is_seeded |= ambient.is_seeding(node, script)
        for name in module.values.keys() & module.waiting.keys():
            del module.waiting[name]

    def _pass(
        self, module: Names, statement: Statement, changes: set[Change], error: RefusedError | None = None
    ) -> None:
        node = statement.node
        self._passed.append(statement)
        if self._is_seeded and not statement.is_main and ambient.may_draw(node):
            process.forget_seeds()
        waiting = Waiting((statement,), error)
        for change in changes:
            self._withhold_changed(change, waiting)
        for name in names.bound([node]):
            if isinstance(node, names.Import) and module.has(name) and (error or statement.is_main):
                continue  # as when `import torch.utils.tensorboard` fails
            if names.surely_binds(node) and not (statement.is_main and self._is_outside_main(module, name)):
                module.replace(name, waiting)
            else:
                self._withhold(module, name, waiting)

    def _withhold_changed(self, change: Change, waiting: Waiting) -> None:
        module = next((x for source, x in self.modules.items() if source.script is change.script), None)
        if module is None:  # a function of the same name, in a file that is not imported yet
            return
        name, *rest = change.path
        if change.imported_by:
            name = self._link_aside(module, change.imported_by, name)
        while inner := self._own_module(module.values.get(name)):
            if change.rebinds or not rest:
                break
            module, (name, *rest) = inner, rest
        if name in module.waiting and (origin := module.waiting[name].origin) and not change.rebinds:
            self._withhold(*origin, waiting, change.is_of_weights)
        if change.rebinds or name not in module.values:
            if change.rebinds or module.has(name) or len(change.path) > len(rest) + 1:
                self._withhold(module, name, waiting, change.is_of_weights)
            return
        is_affected = sharing.reaches(module.values[name])
        if not isinstance(module.values[name], ModuleType):
            self._withhold(module, name, waiting, change.is_of_weights)
        for each in self.modules.values():
            for other in [x for x, value in each.values.items() if x[:2] != "__" and is_affected(value)]:
                self._withhold(each, other, waiting, change.is_of_weights)

    def _withhold(self, module: Names, name: str, waiting: Waiting, is_of_weights: bool = False) -> None:
        """Nothing says whether training ran under `__main__`, or in a script that imports the file."""
        [statement] = waiting.statements
        if statement.is_main and self._is_outside_main(module, name):
            if is_of_weights or re.fullmatch(_OF_THE_MACHINE, name):
                return
            error = UnavailableError(
                f"the model reads '{name}', which {statement.place} changes when the file is run as a "
                f"script, and not when it is imported. Give it the value that it had in training, above the "
                f"line with `__main__`. package.module:EXPRESSION imports the file as it is."
            )
            waiting = Waiting(waiting.statements, error)
        module.add(name, waiting, is_of_weights=is_of_weights)

    def _is_outside_main(self, module: Names, name: str) -> bool:
        return name in names.bound([x.node for x in module.source.script.statements if not x.is_main])

    def _own_module(self, value: Live) -> Names | None:
        return next((each for each in self.modules.values() if each.module is value), None)

    def _demand(self, module: Names, name: str) -> Live:
        waiting = module.waiting[name]
        if waiting.error:
            self._fail(waiting.error)
        holder, there = waiting.origin or (module, name)
        if not self._can_run_late(holder, there, waiting.statements):
            self._want(waiting.statements)
        if there not in holder.values:
            self._run_late(holder, waiting.statements)
        module.set(name, holder.values[there])
        return holder.values[there]

    def _run_late(self, module: Names, statements: Sequence[Statement]) -> None:
        errors = []
        for statement in statements:
            try:
                with process.unwatched(), process.as_script(statement.filename):
                    self._run(module, statement)
            except RefusedError as error:
                errors.append(error)
        if len(errors) == len(statements):
            self._fail(errors[0])

    def _can_run_late(self, module: Names, name: str, statements: Sequence[Statement]) -> bool:
        """An import or a definition gives the same at any time, if it reads only others of those."""
        script = module.source.script
        if name in script.libraries and name not in module.values:
            is_same = module.waiting[name].statements == statements
            return is_same and all(isinstance(each.node, names.Import) for each in statements)
        [statement, *others] = statements
        if others or not isinstance(statement.node, _DEFINITIONS) or statement not in script.statements:
            return False
        if self._sources.changes(statement, module.source) or getattr(statement.node, "name", "") != name:
            return False
        for each in {name, *names.read(statement.node)}:
            binders = [node for node in script.nodes if each in names.bound([node])]
            is_imported = each in script.libraries and all(isinstance(x, names.Import) for x in binders)
            is_defined = len(binders) == 1 and isinstance(binders[0], _DEFINITIONS)
            if not (is_imported or is_defined or (not binders and hasattr(builtins, each))):
                return False
        return name in module.values or module.waiting[name].statements == statements

    def _link(self, module: Names, statement: Statement, node: names.Import) -> bool:
        """Follow an import of another of the user's files, which gives its names without running them."""
        [alias] = node.names
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return True
        try:
            if isinstance(node, ast.Import):
                if not (found := self._own(alias.name)):
                    return False
                top = self._own(alias.name.partition(".")[0]) or found
                module.set(names.imported_name(alias), (found if alias.asname else top).module)
                return True
            if not (found := self._own(module.source.absolute(node.module or "", node.level))):
                return False
            taken = found.public() if alias.name == "*" else [alias.name]
            self._load_parts(found, taken)
        except RefusedError as error:
            self._pass(module, statement, set(), error)
            return True
        for name in filter(found.has, taken):
            module.take(alias.asname or name, found, name)
        return all(map(found.has, taken))

    def _link_aside(self, module: Names, node: names.Import, name: str) -> str:
        """Follow an import that stands in a function. It gets a name that no code has."""
        alias = next(each for each in node.names if names.imported_name(each) == name)
        aside = copy.copy(node)
        aside.names = [ast.alias(alias.name if alias.asname else name, f"_{name} in line {node.lineno}")]
        self._link(module, Statement(aside, str(module.source.path)), aside)
        return str(aside.names[0].asname)

    def _own(self, name: str) -> Names | None:
        """The module of this name, after the packages above it, or None if it is not the user's."""
        if not name or not (source := self._sources.find(name)):
            return None
        above, _, last = name.rpartition(".")
        package = self._own(above)
        is_new = source not in self.modules
        module = self._load(source)
        if package and (is_new or not package.has(last)):
            package.set(last, module.module)
        return module

    def _load_parts(self, package: Names, taken: Iterable[str]) -> None:
        for name in taken:
            if not package.has(name):
                self._own(f"{package.source.name}.{name}")

    def _import(
        self,
        source: Source,
        name: str,
        globals: Live = None,
        locals: Live = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """The `__import__` of the user's code, for each import that stands within another statement."""
        name, taken = source.absolute(name, level), tuple(fromlist or ())
        if not (found := self._own(name)):
            is_replaced = stand_ins.has_one(name)
            return stand_ins.imported(name, taken) if is_replaced else __import__(name, fromlist=taken)
        self._load_parts(found, taken)
        for each in found.public() if "*" in taken else ():
            self.modules[source].take(each, found, each)
        return (found if taken else self._own(name.partition(".")[0]) or found).module


def _is_star(node: ast.stmt) -> bool:
    return any(isinstance(x, ast.alias) and x.name == "*" for x in names.nodes_run([node]))


def _sets_variable(statement: Statement) -> bool:
    return not isinstance(statement.node, _DEFINITIONS) and bool(ambient.variables_set([statement.node]))


def _without_annotations(node: ast.stmt) -> ast.stmt:
    """A function's annotations become text, so that it does not depend on what they name."""
    node = copy.deepcopy(node)
    for each in ast.walk(node):
        field = "annotation" if isinstance(each, ast.arg) else "returns"
        if (annotation := getattr(each, field, None)) and not isinstance(annotation, ast.Constant):
            setattr(each, field, ast.copy_location(ast.Constant(ast.unparse(annotation)), annotation))
    return node
