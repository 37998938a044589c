"""Tensors that can be written to.

A Value never changes. So a reader holds handles, and each stands for whatever was last written to it, or to
the tensor that it is a view of.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ...errors import RefusedError, ShapeError, UnsupportedError
from ...ir import Dtype, Value, apply, ops
from ...ir.formulas import indexing, spectra, views
from ...ir.formulas.spectra import Complex
from .aten.special import Special

Content: TypeAlias = Value | Special | RefusedError


@dataclass(eq=False)
class Handle:
    """A tensor of the model. `dtype` is torch's name, which tells halves apart. It is None if in doubt.

    A view is what `view` makes of its `base`. Without a `view` it may be a copy just as well, so a write to
    either spoils the other. `version` counts the writes to the memory that `content` has seen.
    """

    content: Content
    dtype: str | None
    computed_as: Dtype
    is_contiguous: bool = False
    path: str | None = None
    base: Handle | None = None
    view: Callable[[Value], Value] | None = None
    made_by: str = ""
    overlaps: bool = False
    version: int = 0

    @property
    def root(self) -> Handle:
        handle = self
        while handle.base:
            handle = handle.base
        return handle

    @property
    def rank(self) -> int | None:
        return self.content.rank if isinstance(self.content, Value) else None

    def now(self) -> Content:
        if self.base and self.version != (version := self.root.version):
            base = self.base.now()
            if isinstance(base, RefusedError):
                self.content = base
            elif self.view and isinstance(base, Value | Complex):
                self.content = spectra.each_part(base, self.view)
            else:
                self.content = self._unsure()
            self.version = version
        return self.content

    def written_back(self, base: Content, content: Content) -> Content:
        """What its base holds, once it holds this content."""
        if isinstance(content, RefusedError):
            return content
        if isinstance(base, RefusedError):
            return base
        if not self.view or self.overlaps:
            return self._unsure()
        try:
            if isinstance(base, Complex) and isinstance(content, Complex):
                pairs = (base.real, content.real), (base.imag, content.imag)
                return Complex(*(_written_back(self.view, *pair) for pair in pairs))
            if isinstance(base, Value) and isinstance(content, Value):
                return _written_back(self.view, base, content)
            return self._unsure()
        except (ShapeError, UnsupportedError) as error:
            return error

    def _unsure(self) -> UnsupportedError:
        return UnsupportedError(f"a tensor that was changed in place on the other side of a `{self.made_by}`")


def _written_back(view: Callable[[Value], Value], base: Value, content: Value) -> Value:
    """The base, once its view holds this content. Each step of the view is undone, the last one first."""
    if 0 in content.shape:
        return base
    x = view(start := apply(ops.Input(base.shape, base.dtype)))
    steps = []
    while x is not start:
        if not isinstance(x.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Take):
            raise UnsupportedError("a write to a view in which several entries share one place")
        steps.append(x.node)
        x = x.node.inputs[0]
    before = [base]
    for node in steps[:0:-1]:
        before.append(apply(node.op, before[-1], *node.inputs[1:]))
    for node, old in zip(steps, reversed(before), strict=False):
        match node.op:
            case ops.Transpose(axes):
                content = views.permute(content, [axes.index(axis) for axis in range(old.rank)])
            case ops.Slice(first, stop, step, axis=axis):
                content = indexing.put_slice(old, content, axis, first, stop, step)
            case ops.Take(axis):
                content = indexing.put(old, [*[None] * old.axis(axis), node.inputs[1]], content)
            case _:
                content = views.reshape(content, old.shape)
    return content
