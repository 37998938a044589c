"""The answers that a trace needs from tensors, where no input can change them.

A loop over a schedule asks such questions. So does a check that only ever raises, as an assertion does.
A real run gives the answers, and the trace is then told them.
"""

import dis
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FrameType
from typing import TypeAlias

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ....errors import RefusedError
from ...blame import blamed_on
from ...kinds import Live
from ...torch_copies import is_same
from . import probing
from .export import inference
from .forward import Forward

# A place in the code, and how often it had asked before.
Question: TypeAlias = tuple[CodeType, int, int]
Answers: TypeAlias = Mapping[Question, Live]

_TENSOR = torch.Tensor
_ASKING = (
    _TENSOR.__bool__, _TENSOR.item, _TENSOR.__int__, _TENSOR.__index__, _TENSOR.__float__, _TENSOR.tolist,
    torch.equal, _TENSOR.equal, torch.allclose, _TENSOR.allclose,
)  # fmt: skip


class _Asked(TorchFunctionMode):  # type: ignore[misc]
    """Sends each question to `answer`. An index that is a tensor of one number is a question too."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[tuple[CodeType, int]] = Counter()

    def __torch_function__(self, func: Live, types: Live, args: Live = (), kwargs: Live = None) -> Live:
        if func in _ASKING:
            return self.answer(self._question(), args, lambda: func(*args, **(kwargs or {})))
        if func is _TENSOR.__getitem__ and _is_one_index(index := args[1]):
            args = (args[0], self.answer(self._question(), [index], lambda: index, is_index=True))
        return func(*args, **(kwargs or {}))

    def answer(self, question: Question, operands: Live, ask: Live, is_index: bool = False) -> Live:
        raise NotImplementedError

    def _question(self) -> Question:
        frame: FrameType | None = inspect.currentframe()
        while frame and frame.f_back and frame.f_code.co_name in _OF_THE_MODES:
            frame = frame.f_back
        assert frame is not None
        place = (frame.f_code, frame.f_lasti)
        self._counts[place] += 1
        return *place, self._counts[place]


_OF_THE_MODES = ("_question", "__torch_function__", "handle_torch_function")


def _is_one_index(index: Live) -> bool:
    return isinstance(index, _TENSOR) and not index.ndim and index.dtype in (torch.int32, torch.int64)


class Told(_Asked):
    def __init__(self, answers: Answers) -> None:
        super().__init__()
        self._answers = answers

    def answer(self, question: Question, operands: Live, ask: Live, is_index: bool = False) -> Live:
        return self._answers[question] if question in self._answers else ask()


class _Taint(TorchDispatchMode):  # type: ignore[misc]
    """Follows the tensors that may vary between calls. Their storages are kept, so that none is reused."""

    def __init__(self, varying: Sequence[Live]) -> None:
        super().__init__()
        self._storages: dict[int, Live] = {}
        self._add(varying)

    def __torch_dispatch__(self, func: Live, types: Live, args: Live = (), kwargs: Live = None) -> Live:
        result = func(*args, **(kwargs or {}))
        if self.touches((args, kwargs)) or torch.Tag.nondeterministic_seeded in func.tags:
            self._add([result, args[0] if func._schema.is_mutable else None])
        return result

    def touches(self, tree: Live) -> bool:
        return any(storage.data_ptr() in self._storages for storage in _storages(tree))

    def _add(self, tree: Live) -> None:
        self._storages |= {storage.data_ptr(): storage for storage in _storages(tree) if storage.nbytes()}


def _storages(tree: Live) -> Iterator[Live]:
    with torch._C.DisableTorchFunction():
        return iter([x.untyped_storage() for x in tree_leaves(tree) if isinstance(x, _TENSOR)])


class _Noting(_Asked):
    """`tests` are the truth values that vary. Once a number that varies is in Python, anything may."""

    def __init__(self, taint: _Taint) -> None:
        super().__init__()
        self._taint, self._has_leaked = taint, False
        self.constant: dict[Question, Live] = {}
        self.tests: dict[Question, bool] = {}

    def answer(self, question: Question, operands: Live, ask: Live, is_index: bool = False) -> Live:
        value = ask()
        if not (self._has_leaked or self._taint.touches(operands)):
            self.constant[question] = int(value) if is_index else value
        elif isinstance(value, bool):
            self.tests[question] = value
        else:
            self._has_leaked |= not is_index
        return value


class _Contradicting(_Asked):
    """Gives the other answer to one test, and notes whether any is made after it."""

    def __init__(self, question: Question) -> None:
        super().__init__()
        self._wrong, self.later_tests = question, -1

    def answer(self, question: Question, operands: Live, ask: Live, is_index: bool = False) -> Live:
        value = ask()
        if question == self._wrong or (self.later_tests >= 0 and isinstance(value, bool)):
            self.later_tests += 1
        return not value if question == self._wrong else value


def settled(forward: Forward, rows: int, is_open: bool) -> Answers:
    """Those that are the same for another batch, and for other open sizes."""
    noted = _noted(forward, probing.inputs(forward, rows))
    answers = dict(noted.constant)
    numbers = {name: 2 * size for name, size in probing.traced_sizes(forward).items()}
    if is_open or numbers:
        try:
            other = _noted(forward, probing.inputs(forward, rows + is_open, numbers)).constant
        except RefusedError:
            other = {}
        answers = {key: x for key, x in answers.items() if key in other and other[key] == x}
    checks = {key[:2] for key in noted.tests if key[2] == 1 and _only_raises(forward, rows, key)}
    return answers | {key: x for key, x in noted.tests.items() if key[:2] in checks}


def _noted(forward: Forward, tensors: Sequence[Live]) -> _Noting:
    once, probed = probing.copied(forward), probing.copied(forward)
    with inference(), blamed_on("the model", ""):
        once.outcomes([x.clone() for x in tensors])
        after = dict(once.module.named_buffers())
        state = [x for name, x in probed.module.named_buffers() if not is_same(x, after.get(name, x))]
        taint = _Taint([*tensors, *probed.module.parameters(), *state])
        noting = probed.mode = _Noting(taint)
        with taint:
            probed.outcomes(tensors)
    return noting


def _only_raises(forward: Forward, rows: int, question: Question) -> bool:
    """Whether the other answer leads straight to a `raise` in the same function."""
    probed = probing.copied(forward)
    contradicting = probed.mode = _Contradicting(question)
    with suppress(RefusedError), inference():
        try:
            probed.outcomes(probing.inputs(forward, rows))
        except Exception as error:  # noqa: BLE001 - a check may raise anything
            last = error.__traceback__
            while last and last.tb_next:
                last = last.tb_next
            if last and last.tb_frame.f_code is question[0] and not contradicting.later_tests:
                return dis.opname[question[0].co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return False
