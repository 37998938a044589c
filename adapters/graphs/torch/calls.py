"""Calls the aten table for a reader, and keeps track of what is written in place.

A Flow never changes. So the reader's flows are handles here, and each stands for whatever was last
written to it, or to the tensor that it is a view of.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ...errors import RefusedError, ShapeError
from ...ir.tensor import Tensor
from ..flow import views
from ..flow.flow import BatchSize, Flow, Graph, UnsupportedError
from .aten import TABLE, indexing
from .aten.table import Argument, EmptyError, in_training_mode

# These give the very tensor that they were given, if they change nothing.
_HAND_BACK = (
    "alias", "detach", "lift_fresh", "cpu", "data", "to", "type_as", "as_tensor", "dropout",
    "feature_dropout", "alpha_dropout", "feature_alpha_dropout",
)  # fmt: skip
_KEEP_EMPTY = (*_HAND_BACK, "lift_fresh_copy", "clone", "contiguous", "_to_copy")
_CONCATENATIONS = ("cat", "concat", "concatenate")
_RESHAPES = ("view", "view_as", "unflatten", "squeeze", "unsqueeze")
VIEWS = (
    *_RESHAPES, "slice", "narrow", "select", "split", "split_with_sizes", "chunk", "unbind", "permute",
    "transpose", "t", "numpy_T", "mT", "movedim", "expand", "expand_as", "unfold", "tensor_split", "diagonal",
    "swapaxes", "moveaxis", "broadcast_to",
)  # fmt: skip
# Whether these share memory or copy depends on strides, which are not followed.
PERHAPS_VIEWS = ("reshape", "reshape_as", "flatten", "contiguous")
_DATA_DEPENDENT = (
    "nonzero",
    "masked_select",
    "unique",
    "_unique2",
    "argwhere",
    "item",
    "_local_scalar_dense",
)
# A decomposed program has these only in training mode.
_TRAINING = {"native_dropout": "dropout", "_native_batch_norm_legit_functional": "a norm"}
# These change a tensor in place, but neither its base nor any state.
_ON_THE_HANDLE = (
    "unsqueeze_",
    "squeeze_",
    "t_",
    "transpose_",
    "embedding_renorm_",
)
_IN_PLACE = {"__iadd__": "add", "__iand__": "__and__", "__ior__": "__or__", "__imul__": "mul"}

Content = Flow | RefusedError


class _View(Struct):
    """How a handle was made of `base`. `version` counts the writes to `root` that it has seen."""

    root: Flow
    base: Flow
    name: str
    arguments: Sequence[Argument]
    keywords: Mapping[str, Argument]
    item: int | None
    version: int


class Calls:
    """An error among an operation's arguments becomes its result, so that only a needed one is raised."""

    def __init__(self, g: Graph) -> None:
        self.g = g
        self._contents: dict[Flow, Content] = {}
        self._views: dict[Flow, _View] = {}
        self._versions: dict[Flow, int] = {}
        self._stored: dict[str, Flow] = {}
        self._paths: dict[Flow, str] = {}

    def stored(self, path: str) -> Content:
        """The handle of a stored tensor. Writes to it are noted, as it may turn out to be state."""
        tensor = self.g.net.weights.tensors.get(path)
        if tensor is not None and 0 in tensor.shape:
            return EmptyError()
        if path not in self._stored:
            self._stored[path] = self.g.stored(path)
            self._paths[self._stored[path]] = path
        return self._stored[path]

    def unstored(self, name: str, tensor: Tensor) -> Content:
        """The handle of a tensor that the model's code makes, and that no checkpoint holds."""
        if 0 in tensor.shape:
            return EmptyError()
        self._stored[name] = self.g.unstored(name, tensor)
        self._paths[self._stored[name]] = name
        return self._stored[name]

    def rebind(self, path: str, content: Content) -> None:
        """An attribute now names another tensor. Handles of the old one keep what they hold."""
        self.g.written[path] = content
        if isinstance(content, RefusedError):
            raise content
        self._paths.pop(self._stored.get(path, content), None)
        self._stored[path] = replace(content)
        self._paths[self._stored[path]] = path

    def now(self, handle: Argument) -> Argument:
        """What a handle holds, after all writes so far. Anything else is handed back."""
        if isinstance(handle, list | tuple):
            # Within a shape, the size of the batch is a number like any other.
            items = (int(item) if isinstance(item, BatchSize) else item for item in handle)
            return [self._content(item) if isinstance(item, Flow) else item for item in items]
        return self._content(handle) if isinstance(handle, Flow) else handle

    def call(self, name: str, arguments: Sequence[Argument], keywords: Mapping[str, Argument]) -> Argument:
        if name in ("detach_", "requires_grad_"):
            return arguments[0]
        if keywords.get("out") is not None:
            settings = {key: x for key, x in keywords.items() if key != "out"}
            self.write(keywords["out"], self._apply(name, arguments, settings))
            return keywords["out"]
        if name in _ON_THE_HANDLE:
            self._contents[arguments[0]] = self._apply(name[:-1], arguments, keywords)
            self._views.pop(arguments[0], None)
            return arguments[0]
        if name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")):
            result = self._apply(_IN_PLACE.get(name, name[:-1]), arguments, keywords)
            self.write(arguments[0], result)
            return arguments[0]
        result = self._apply(name, arguments, keywords)
        if name in _HAND_BACK and result is self.now(arguments[0]):
            return arguments[0]
        if isinstance(result, list | tuple):
            return [self._handle(x, name, arguments, keywords, item) for item, x in enumerate(result)]
        return self._handle(result, name, arguments, keywords, None)

    def write(self, handle: Argument, content: Content) -> None:
        if isinstance(handle, list):
            raise UnsupportedError("an operation that changes several tensors in place")
        if not isinstance(handle, Flow):
            return  # it is an error already, or empty
        if view := self._views.get(handle):
            self.write(view.base, self._written_back(view, content))
            view.version = self._versions[view.root]
        else:
            self._versions[handle] = self._versions.get(handle, 0) + 1
        self._contents[handle] = content
        if handle in self._paths:
            self.g.written[self._paths[handle]] = content

    def _apply(self, name: str, arguments: Sequence[Argument], keywords: Mapping[str, Argument]) -> Argument:
        given = [self.now(x) for x in arguments]
        named = {key: self.now(x) for key, x in keywords.items()}
        if name in _CONCATENATIONS and given and isinstance(given[0], list):
            given[0] = [x for x in given[0] if not isinstance(x, EmptyError)] or given[0]
        if name in _KEEP_EMPTY and given and isinstance(given[0], EmptyError):
            return given[0]
        for argument in (*given, *named.values()):
            for x in argument if isinstance(argument, list) else [argument]:
                if isinstance(x, EmptyError):  # what is made of it, such as its sum, need not be empty
                    return UnsupportedError(f"an empty tensor in `torch.{name}`")
                if isinstance(x, RefusedError):
                    return x
        try:
            return self._look_up(name, given, named)
        except UnsupportedError as error:
            return error

    def _look_up(self, name: str, given: list[Argument], named: dict[str, Argument]) -> Argument:
        if name in _DATA_DEPENDENT:
            raise UnsupportedError(f"`torch.{name}`, and so a shape or a branch that depends on the data")
        if name in _TRAINING:
            raise in_training_mode(self.g, _TRAINING[name])
        if name not in TABLE:
            raise UnsupportedError(f"the 3-D layer `torch.{name}`" if "3d" in name else f"`torch.{name}`")
        try:
            return TABLE[name](self.g, *given, **named)
        except TypeError as error:
            raise UnsupportedError(f"`torch.{name}` with these arguments") from error

    def _handle(
        self,
        result: Argument,
        name: str,
        arguments: Sequence[Argument],
        keywords: Mapping[str, Argument],
        item: int | None,
    ) -> Argument:
        if not isinstance(result, Flow):
            return result
        handle = replace(result)
        if name in (*VIEWS, *PERHAPS_VIEWS):
            base = arguments[0]
            root = self._views[base].root if base in self._views else base
            self._views[handle] = _View(
                root, base, name, arguments[1:], keywords, item, self._versions.get(root, 0)
            )
        return handle

    def _content(self, handle: Flow) -> Content:
        view = self._views.get(handle)
        if view and view.version != self._versions.get(view.root, 0):
            if view.name in PERHAPS_VIEWS:
                self._contents[handle] = _unsure(view)
            else:
                again = self._apply(view.name, [view.base, *view.arguments], view.keywords)
                self._contents[handle] = again[view.item or 0] if isinstance(again, list) else again
            view.version = self._versions[view.root]
        return self._contents.get(handle, handle)

    def _written_back(self, view: _View, content: Content) -> Content:
        """The view's base, once the view holds this."""
        g, base = self.g, self._content(view.base)
        if isinstance(content, RefusedError):
            return content
        if isinstance(base, RefusedError):
            return base
        try:
            if view.name == "slice":
                return indexing.slice_scatter(g, base, content, *view.arguments, **view.keywords)
            if view.name == "select":
                return indexing.select_scatter(g, base, content, *view.arguments, **view.keywords)
            if view.name in _RESHAPES:
                return views.reshape(g, content, base.shape)
        except (ShapeError, UnsupportedError) as error:
            return error
        return _unsure(view)


def _unsure(view: _View) -> UnsupportedError:
    return UnsupportedError(f"a tensor that was changed in place on the other side of a `{view.name}`")
