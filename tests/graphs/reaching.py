"""Notes the settings that a table's functions are given, so that a test can ask for each of them to vary."""

import dis
import inspect
from collections import defaultdict
from functools import cache, partial

from exporter.adapters.ir import Value


class Settings:
    def __init__(self):
        self._seen = defaultdict(set)
        self._functions = {}  # by their code, so that closures of one function count as one

    def note(self, function, arguments, keywords):
        while isinstance(function, partial):
            arguments, keywords = (*function.args, *arguments), function.keywords | keywords
            function = function.func
        try:
            given = inspect.signature(function).bind(*arguments, **keywords)
        except TypeError:
            return
        given.apply_defaults()
        function = self._functions.setdefault(function.__code__, function)
        for name, value in given.arguments.items():
            self._seen[function, name].add(_shown(value))

    def noting(self, function):
        def noted(*arguments, **keywords):
            self.note(function, arguments, keywords)
            return function(*arguments, **keywords)

        noted.__signature__ = inspect.signature(function)
        return noted

    def left_at_default(self):
        """The optional parameters that a function reads, and that no case gave another value."""
        return self._names(lambda parameter, seen: seen == {_shown(parameter.default)})

    def never_varied(self):
        """For a framework that states every setting: those that had one value in all cases."""
        return self._names(lambda parameter, seen: len(seen) == 1 and "tensor" not in next(iter(seen)))

    def _names(self, is_missed):
        return sorted(
            f"{function.__name__}({name})"
            for (function, name), seen in self._seen.items()
            if name in _read_by(function) and is_missed(inspect.signature(function).parameters[name], seen)
        )


def _shown(value):
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, int | float):
        return repr(float(value))
    return "tensor" if isinstance(value, Value) else repr(value)


@cache
def _read_by(function):
    code = function.__code__
    loads = [step.argval for step in dis.get_instructions(code) if step.opname.startswith("LOAD_FAST")]
    return {
        *code.co_cellvars,
        *(name for each in loads for name in (each if isinstance(each, tuple) else [each])),
    }
