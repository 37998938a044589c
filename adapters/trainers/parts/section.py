"""A part of a run's config, read alike whether or not a config was found."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from ...decisions import Basis, Claim
from ...errors import RefusedError
from ...formats.configs.config import Config
from ...formats.containers.checkpoint import Data, dig
from ...formats.weights.layers import Layer
from ...ir import activations
from .settings import Claims, check_sizes, configured


class Section(Struct, frozen=True):
    """The settings at a dotted path. Without a config, each of them has its default."""

    config: Config | None
    path: str = ""

    def at(self, key: str) -> Section:
        return Section(self.config, self._path(key))

    @property
    def tree(self) -> Data:
        """The section as it was parsed, or None if there is none."""
        if self.config is None:
            return None
        return dig(self.config.tree, *self.path.split(".")) if self.path else self.config.tree

    @property
    def exists(self) -> bool:
        return bool(self.tree)

    @property
    def basis(self) -> Basis:
        return self.config.basis if self.config else Basis.DEFAULT

    def has(self, key: str) -> bool:
        """Whether the key is there, even with a null."""
        return self.config is not None and self.config.has(self._path(key))

    def get(self, key: str, default: Data = None) -> Data:
        return self.config.get(self._path(key), default) if self.config else default

    def number(self, key: str, default: float) -> float:
        value = self._resolved(key, default)
        if not isinstance(value, int | float):
            raise self._unreadable(key, "a number")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        """A switch as Python reads it: the default is for an absent key, and a null is off."""
        value = self._resolved(key, False) if self.has(key) else default
        if not isinstance(value, int | float):
            raise self._unreadable(key, "true or false")
        return bool(value)

    def where(self, key: str) -> str:
        """A setting's place, for a message."""
        return f"{self._path(key)} in {self.config.name}" if self.config else self._path(key)

    def activation(self, key: str, default: str, trainer: str) -> Claims:
        """The activation at a key. Where there is none, the trainer's default is an assumption."""
        return configured(self.config, self._path(key), default, trainer)

    def activation_or_default(self, key: str, default: str, trainer: str) -> Claims:
        """As `activation`, for a trainer that builds its default when the section leaves the key out."""
        if self.exists and not self.has(key):
            return [Claim(activations.parse(default, trainer), self.basis, f"{trainer}'s default")]
        return self.activation(key, default, trainer)

    def check_sizes(self, key: str, layers: Sequence[Layer], source: str) -> None:
        check_sizes(self.config, self._path(key), layers, source)

    def _resolved(self, key: str, default: Data) -> Data:
        """As `get`, but a link that leads nowhere, such as `${..limit}`, is not taken for an absent key."""
        written = self.at(key).tree
        is_link = isinstance(written, str) and "${" in written
        return self.get(key, written if is_link else default)

    def _path(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def _unreadable(self, key: str, wanted: str) -> RefusedError:
        written = self._resolved(key, None)
        return RefusedError(
            f"{self.where(key)} is '{written}', where {wanted} is needed. Write out the run's value."
        )
