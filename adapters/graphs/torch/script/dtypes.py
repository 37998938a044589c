"""Each tensor's dtype, for code that asks. A Flow knows only whether it holds floats, integers or truths."""

from collections.abc import Mapping, Sequence

from ....formats.containers.checkpoint import Data
from ...flow.flow import Flow, Kind
from ..aten.table import CODES, kind_for
from ..calls import PERHAPS_VIEWS, VIEWS

_USUAL = {
    "float": CODES["float32"],
    "int": CODES["int64"],
    "bool": CODES["bool"],
    "row number": CODES["int64"],
}
_MOVES = (*VIEWS, *PERHAPS_VIEWS, "cat", "stack", "clone")
# Where these may have their dtype, if it is no keyword.
_PLACES = {"to": slice(1, 3), "type_as": slice(1, 2), "softmax": slice(2, 3), "log_softmax": slice(2, 3)}


class VagueDtype(int):
    """The usual dtype of a kind, in place of one that is not known. It is good for a cast, but not a test."""


def usual(kind: Kind) -> int:
    return _USUAL[kind]


def may_equal(a: int, b: int) -> bool:
    return b in CODES.values() and kind_for(a, "float") == kind_for(b, "float")


class Dtypes:
    """torch's code for the dtype of each handle that has one other than its kind's usual."""

    def __init__(self) -> None:
        self._codes: dict[Flow, int] = {}

    def of(self, x: Flow) -> int:
        return self._codes.get(x, usual(x.kind))

    def state(self, x: Flow, dtype: str) -> None:
        """An input's dtype, or a stored tensor's. A cast since then may have left it in doubt."""
        self._codes.setdefault(x, CODES.get(dtype, VagueDtype(usual(x.kind))))

    def follow(self, name: str, arguments: Sequence[Data], keywords: Mapping[str, Data], y: Flow) -> None:
        """Note the dtype of an operation's result."""
        given = [x for each in (*arguments, *keywords.values()) for x in _listed(each) if isinstance(x, Flow)]
        stated = [keywords.get("dtype"), *arguments[_PLACES.get(name, slice(0))]]
        codes = [
            self.of(x) if isinstance(x, Flow) else x
            for x in stated
            if isinstance(x, Flow | int) and not isinstance(x, bool)
        ]
        if y not in given:
            self._codes[y] = codes[0] if codes else self._promoted(name, given, y)

    def _promoted(self, name: str, given: Sequence[Flow], y: Flow) -> int:
        codes = [self.of(x) for x in given if x.kind == y.kind] or [usual(y.kind)]
        is_agreed = len(set(codes)) == 1 and not any(isinstance(code, VagueDtype) for code in codes)
        # A small integer type outlasts a move, but not a sum or an argmax.
        is_kept = y.kind == "float" or codes[0] == usual(y.kind) or name in _MOVES
        return codes[0] if is_agreed and is_kept else VagueDtype(usual(y.kind))


def _listed(argument: Data) -> Sequence[Data]:
    return argument if isinstance(argument, list | tuple) else [argument]
