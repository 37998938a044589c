"""Calls the aten table for a reader, and keeps track of what is written in place.

A Flow never changes. So the reader's flows are handles here, and each stands for whatever was last
written to it, or to the tensor that it is a view of.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ...errors import RefusedError, ShapeError
from ...ir.tensor import Tensor
from ..flow import arithmetic, joining, views
from ..flow.flow import BatchSize, Flow, Graph, UnsupportedError
from .aten import TABLE, indexing
from .aten.table import Argument, EmptyError, in_training_mode

# These give the very tensor that they were given, if they change nothing.
_HAND_BACK = (
    "alias", "detach", "lift_fresh", "cpu", "data", "dropout", "feature_dropout", "alpha_dropout",
    "feature_alpha_dropout",
)  # fmt: skip
_CASTS = ("to", "type_as", "as_tensor")
_KEEP_EMPTY = (*_HAND_BACK, *_CASTS, "lift_fresh_copy", "clone", "contiguous", "_to_copy")
_CONCATENATIONS = ("cat", "concat", "concatenate")
_RESHAPES = ("view", "view_as", "unflatten", "squeeze", "unsqueeze")
_SPLITS = ("split", "unsafe_split", "split_with_sizes", "chunk", "unsafe_chunk", "tensor_split")
_SWAPS = ("transpose", "swapaxes", "t", "numpy_T", "mT")  # each undoes itself
VIEWS = (
    *_RESHAPES, *_SPLITS, *_SWAPS, "slice", "narrow", "select", "unbind", "permute", "movedim", "moveaxis",
    "expand", "expand_as", "broadcast_to", "unfold", "diagonal",
)  # fmt: skip
# Whether these share memory or copy depends on strides or on a dtype's width, which are not followed.
PERHAPS_VIEWS = (*_CASTS, "reshape", "reshape_as", "flatten", "contiguous", "einsum")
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
# These make a tensor another view of its memory.
_RESTRIDING = ("unsqueeze_", "squeeze_", "t_", "transpose_", "swapaxes_")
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
        # A view that could not be made, with the tensor whose memory it would have shared.
        self._lost_views: dict[RefusedError, Flow] = {}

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
        if name == "embedding_renorm_":  # it changes the table, but that is no state
            self._contents[arguments[0]] = self._apply(name[:-1], arguments, keywords)
            return arguments[0]
        if name in _RESTRIDING:
            return self._restride(name[:-1], arguments, keywords)
        if name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")):
            self.write(arguments[0], self._apply(_IN_PLACE.get(name, name[:-1]), arguments, keywords))
            return arguments[0]
        result = self._apply(name, arguments, keywords)
        if (name in _HAND_BACK or _only_moves(name, arguments, keywords)) and result is self.now(
            arguments[0]
        ):
            return arguments[0]
        if isinstance(result, list | tuple):
            return [self._handle(x, name, arguments, keywords, item) for item, x in enumerate(result)]
        return self._handle(result, name, arguments, keywords, None)

    def write(self, handle: Argument, content: Content) -> None:
        if isinstance(handle, list):
            raise UnsupportedError("an operation that changes several tensors in place")
        if not isinstance(handle, Flow):
            if isinstance(handle, RefusedError) and handle in self._lost_views:
                self.write(self._lost_views[handle], handle)
            return
        if isinstance(content, Flow) and content.kind != handle.kind:  # a tensor keeps its dtype
            content = arithmetic.cast(self.g, content, handle.kind)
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
        base = _shared_with(name, arguments, keywords)
        if isinstance(result, RefusedError) and not isinstance(result, EmptyError):
            return self._lost_view(result, base)
        if not isinstance(result, Flow):
            return result
        handle = replace(result)
        is_converted = name in _CASTS and isinstance(base, Flow) and result.kind != base.kind
        if isinstance(base, Flow) and not is_converted:
            root = self._root(base)
            self._views[handle] = _View(
                root, base, name, arguments[1:], keywords, item, self._versions.get(root, 0)
            )
        return handle

    def _root(self, handle: Flow) -> Flow:
        return self._views[handle].root if handle in self._views else handle

    def _lost_view(self, error: RefusedError, base: Argument) -> RefusedError:
        """An error of its own, so that a write to it can spoil the base and nothing else."""
        root = self._root(base) if isinstance(base, Flow) else None
        root = self._lost_views.get(base) if isinstance(base, RefusedError) else root
        if root is None and error not in self._lost_views:
            return error
        own = type(error).__new__(type(error), *error.args)
        vars(own).update(vars(error))
        if root:
            self._lost_views[own] = root
        return own

    def _restride(
        self, name: str, arguments: Sequence[Argument], keywords: Mapping[str, Argument]
    ) -> Argument:
        """What the handle stood for gets a new one, and the handle becomes a view of that."""
        handle = arguments[0]
        if not isinstance(handle, Flow):
            return handle
        before = replace(handle)
        self._contents[before] = self._content(handle)
        self._versions[before] = self._versions.pop(handle, 0)
        if handle in self._views:
            self._views[before] = self._views.pop(handle)
        if handle in self._paths:
            self._paths[before] = self._paths.pop(handle)
        for view in self._views.values():
            view.root, view.base = (before if x is handle else x for x in (view.root, view.base))
        self._lost_views = {error: before if x is handle else x for error, x in self._lost_views.items()}
        root = self._root(before)
        self._views[handle] = _View(
            root, before, name, arguments[1:], keywords, None, self._versions.get(root, 0)
        )
        self._contents[handle] = self._apply(name, [before, *arguments[1:]], keywords)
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
        base = self._content(view.base)
        if isinstance(content, RefusedError):
            return content
        if isinstance(base, RefusedError):
            return base
        try:
            return _put_back(self.g, view, base, content)
        except (ShapeError, UnsupportedError) as error:
            return error


def _put_back(g: Graph, view: _View, base: Flow, content: Flow) -> Content:
    arguments, keywords = view.arguments, view.keywords
    if view.name == "slice":
        return indexing.slice_scatter(g, base, content, *arguments, **keywords)
    if view.name == "select":
        return indexing.select_scatter(g, base, content, *arguments, **keywords)
    if view.name in _RESHAPES:
        return views.reshape(g, content, base.shape)
    if view.name in _SWAPS:
        swapped: Flow = TABLE[view.name](g, content, *arguments, **keywords)
        return swapped
    if view.name == "permute" and arguments:
        order = [base.dim(dim) for dim in arguments[0]]
        return views.permute(g, content, [order.index(dim) for dim in range(base.rank)])
    if view.name == "narrow" and len(arguments) == 3:
        dim, start, length = arguments
        return indexing.slice_scatter(g, base, content, dim, start, start + length or None)
    if view.name == "unbind" and view.item is not None:
        dim = arguments[0] if arguments else keywords.get("dim", 0)
        return indexing.select_scatter(g, base, content, dim, view.item)
    if view.name in _SPLITS and view.item is not None:
        parts = TABLE[view.name](g, base, *arguments, **keywords)
        parts[view.item] = content
        return joining.concat(g, parts, arguments[1] if len(arguments) > 1 else keywords.get("dim", 0))
    return _unsure(view)


def _shared_with(name: str, arguments: Sequence[Argument], keywords: Mapping[str, Argument]) -> Argument:
    """The tensor whose memory the result may share. An operation that the table lacks may be a view."""
    if name == "einsum":
        operands = arguments[1] if len(arguments) > 1 else []
        return operands[0] if isinstance(operands, list) and len(operands) == 1 else None
    if name == "to" and _is_copy(arguments, keywords):
        return None
    may_share = name in (*VIEWS, *PERHAPS_VIEWS, *_HAND_BACK) or name not in TABLE
    return arguments[0] if may_share and arguments else None


def _is_copy(arguments: Sequence[Argument], keywords: Mapping[str, Argument]) -> bool:
    """In every overload of `to`, the switches are `non_blocking` and then `copy`."""
    switches = [x for x in arguments if isinstance(x, bool)]
    return bool(keywords.get("copy") or switches[1:2] == [True])


def _only_moves(name: str, arguments: Sequence[Argument], keywords: Mapping[str, Argument]) -> bool:
    """Whether it is a `to` that names a device, and no dtype."""
    settings = (*arguments[1:], *keywords.values())
    has_dtype = any(type(x) is int or isinstance(x, Flow) for x in settings)
    return name in ("to", "as_tensor") and not has_dtype and not _is_copy(arguments, keywords)


def _unsure(view: _View) -> UnsupportedError:
    return UnsupportedError(f"a tensor that was changed in place on the other side of a `{view.name}`")
