"""An inert unpickler: it follows a pickle's instructions, but imports and calls nothing that they name.

Python's own unpickler is not used, since even with `find_class` replaced a file can make it set
attributes on our objects and allocate without bound.
"""

import pickletools
from collections.abc import Callable, Iterable
from typing import IO, cast

from ... import limits
from .blob import Blob
from .checkpoint import Data, Global, Instance, Table
from .pickled_values import finish, rebuild

_LITERALS = frozenset(
    {
        *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"),
        *("STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
        *("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    }
)


def _no_storage(identifier: Data) -> Data:
    return Instance(Global("pickle", "persistent_id"), (identifier,))


def unpickle(blob: Blob, persistent: Callable[[Data], Data] = _no_storage) -> Data:
    """The object that a blob holds."""
    return Unpickler(blob, persistent).load()


class _Bounded:
    """A file that never allocates more than it has, whatever length an instruction declares."""

    def __init__(self, blob: Blob) -> None:
        self._file, self._size = blob.open(), blob.size
        self.readline, self.position = self._file.readline, self._file.tell

    def read(self, size: int) -> bytes:
        return self._file.read(min(size, self._size))


class Unpickler:
    """Reads consecutive pickles from a blob. `persistent` resolves torch's storage ids."""

    def __init__(self, blob: Blob, persistent: Callable[[Data], Data] = _no_storage) -> None:
        self._name = blob.name
        self._file = _Bounded(blob)
        self._persistent = persistent
        self._stack: list[Data] = []
        self._marks: list[int] = []
        self._memo: dict[int, Data] = {}
        self._finished: dict[Instance, Data] = {}
        self._steps = 0

    @property
    def position(self) -> int:
        return self._file.position()

    def load(self) -> Data:
        self._stack, self._marks, self._memo = [], [], {}
        for opcode, argument, _ in pickletools.genops(cast(IO[bytes], self._file)):
            self._steps += 1
            limits.PICKLE_STEPS.check(self._steps, self._name)
            if opcode.name in _LITERALS:
                self._stack.append(argument)
            else:
                self._step(opcode.name, argument)
        return self._stack.pop()

    def _marked(self) -> list[Data]:
        start = self._marks.pop()
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _take(self, count: int) -> list[Data]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _step(self, name: str, argument: Data) -> None:
        stack, push = self._stack, self._stack.append
        match name:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self._memo[argument & 0xFFFFFFFF] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                value = self._memo[argument]
                push(self._finished.get(value, value) if isinstance(value, Instance) else value)
            case "MARK":
                self._marks.append(len(stack))
            case "EMPTY_TUPLE":
                push(())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                push(tuple(self._take(int(name[-1]))))
            case "TUPLE" | "FROZENSET":
                push(tuple(self._marked()))
            case "REDUCE" | "NEWOBJ":
                push(_call(*self._take(2)))
                self._steps += len(stack[-1]) if isinstance(stack[-1], Table) else 0
            case "NEWTRUE" | "NEWFALSE":
                push(name == "NEWTRUE")
            case "EMPTY_LIST" | "EMPTY_SET":
                push([])
            case "LIST":
                push(self._marked())
            case "EMPTY_DICT":
                push({})
            case "DICT":
                items = self._marked()
                push(dict(_pairs(items)))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1) if name == "APPEND" else self._marked()
                (stack[-1].items if isinstance(stack[-1], Instance) else stack[-1]).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2) if name == "SETITEM" else self._marked()
                (stack[-1].entries if isinstance(stack[-1], Instance) else stack[-1]).update(_pairs(items))
            case "GLOBAL":
                push(_global(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                push(_global(*self._take(2)))
            case "NEWOBJ_EX":
                push(_call(*self._take(3)[:2]))
            case "INST":
                push(_call(_global(*argument.split(" ", 1)), tuple(self._marked())))
            case "OBJ":
                maker, *arguments = self._marked()
                push(_call(maker, tuple(arguments)))
            case "BUILD":
                self._build(stack.pop())
            case "BINPERSID":
                push(self._persistent(stack.pop()))
            case "POP" if not (self._marks and self._marks[-1] == len(stack)):
                stack.pop()
            case "POP" | "POP_MARK":
                self._marked()
            case "DUP":
                push(stack[-1])
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case _:
                raise ValueError(f"the pickle instruction {name} needs data from outside the file")

    def _build(self, state: Data) -> None:
        target = self._stack[-1]
        if isinstance(target, Table) and isinstance(state, dict):
            target.attributes = state
        elif isinstance(target, Instance):
            target.state = state
            # An array is memoised before its contents arrive, so later references are redirected.
            if (value := finish(target)) is not target:
                self._stack[-1] = self._finished[target] = value


def _global(module: Data, name: Data) -> Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise ValueError("a class is named by something other than text")
    return Global(module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core"), name)


def _call(maker: Data, arguments: Data) -> Data:
    if not isinstance(maker, Global | Instance) or not isinstance(arguments, tuple):
        raise ValueError("something that is no class or function is called")
    return rebuild(Instance(maker, arguments))


def _pairs(items: list[Data]) -> Iterable[tuple[Data, Data]]:
    """Keys and values. Hashing a nested or huge key can be made to take for ever, so it is wrapped."""
    for key, value in zip(items[::2], items[1::2], strict=True):
        if isinstance(key, tuple) and len(key) <= 32 and all(map(_is_plain, key)):
            yield ".".join(map(str, key)), value
        else:
            yield key if _is_plain(key) else Instance(Global("pickle", "key"), (key,)), value


def _is_plain(key: Data) -> bool:
    return (
        key is None or isinstance(key, str | bytes | float) or (isinstance(key, int) and abs(key) < 1 << 60)
    )
