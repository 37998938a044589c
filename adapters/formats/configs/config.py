"""What a training run's config says about its network, in whatever nesting and spelling."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property

from msgspec import Struct

from ...decisions import Basis, Claim
from ...errors import RefusedError, suggestion
from ...ir import activations
from ...ir.ops import Activation
from ...ir.tensor import Tensor
from ..containers.checkpoint import Data, Global, Instance, Keys, class_name, dig, leaves, stated
from ..weights.layers import words
from ..weights.models import is_module, is_optimiser_state
from ..weights.names import role

_OWNER = r"(actor|policy|pi|critic|value|vf|mlp|fc|fcnet|net|network|model|dense)?"
_WIDTH = r"(num)?hidden(layer)?(sizes?|dims?|units|widths?)|hiddens|hiddenlayers|layer(size|width)"
_ACTIVATION = r"((activations?|nonlinearity|nonlin)(name|class|cls|type)?|act)(fn|func|function)?"
# What each setting may be called, once lower-cased and without punctuation.
_SETTINGS = {
    "activation": rf"{_OWNER}(hidden)?{_ACTIVATION}",
    "final_activation": rf"{_OWNER}(final|output|out|last)(layer)?{_ACTIVATION}",
    "depth": rf"{_OWNER}((num|n)(hidden)?layers|hiddenlayers)",
    "width": rf"{_OWNER}({_WIDTH})",
    "norm_placement": r"norm(position|placement)|norm(after|before)(activation|act)",
}
_ELSEWHERE = {
    *("discriminator", "rnd", "reward", "optimizer", "optimiser", "teacher", "env", "environment", "wandb"),
    *("hydra", "estimator", "dynamics", "curiosity", "icm", "callbacks", "sweep", "sweeper"),
}
_SEARCH_SPACE = r"(search|param(eter)?|hyperparam(eter)?)(space|grid)|grid(search)?"
_UNWRAPPED = ("value", "_target_", "name", "type", "class_name")
_UNTIED = "says so, but may be another run's: give it with --config, or say --no-config"
_BLANK = "an activation without a value"
_ABSENT = object()
_NOT_PLAIN = object()


class Config(Struct, frozen=True, dict=True):
    """A parsed config, or the plain data inside a checkpoint.

    A stray is one that was found under a name which does not tie it to the run. With the basis
    DEFAULT, nothing else does either.
    """

    name: str
    basis: Basis
    tree: Data
    is_stray: bool = False

    def has(self, path: str) -> bool:
        """Whether the config has this key, even with a null for its value."""
        return self._node(path) is not _ABSENT

    def stated(self, path: str, default: Data = None) -> Data:
        """The value at a dotted path, whatever its letter case and with quoted numbers read.

        A null or an empty string is None, in a list too. The default is for a key that is absent, or whose
        value is no number, name or list of them.
        """
        value = self._plain(self._node(path))
        return default if value is _NOT_PLAIN else value

    def get(self, path: str, default: Data = None) -> Data:
        """As `stated`, for a setting whose library takes a null to mean the default."""
        value = self.stated(path)
        return default if value is None else value

    def _node(self, path: str) -> Data:
        node = self.tree
        for key in path.split("."):
            spelled = [name for name in node if str(name).lower() == key] if isinstance(node, dict) else []
            node = node[spelled[0]] if spelled else stated(node, key, default=_ABSENT)
        return node

    @cached_property
    def _entries(self) -> dict[str, list[tuple[Keys, Data]]]:
        found: dict[str, list[tuple[Keys, Data]]] = {setting: [] for setting in (*_SETTINGS, _BLANK)}

        def visit(keys: Keys, node: Data) -> bool:
            is_state_dict = isinstance(node, dict) and all(isinstance(x, Tensor) for x in node.values())
            if isinstance(node, Tensor) or is_state_dict or is_optimiser_state(keys, node):
                return True
            path = tuple(part for key in keys for part in key.split("."))
            word = re.sub(r"[^a-z]", "", path[-1].lower()) if path else ""
            is_elsewhere = path and (_ELSEWHERE & set(words(path[-1])) or re.fullmatch(_SEARCH_SPACE, word))
            if is_elsewhere and isinstance(node, dict):
                return True
            settings = [setting for setting, pattern in _SETTINGS.items() if re.fullmatch(pattern, word)]
            value = self._plain(node) if settings else None
            is_blank = value is None or (isinstance(node, dict) and not node)
            if "activation" in settings and is_blank and role("/".join(path)) in ("actor", "shared"):
                found[_BLANK].append((path, None))
            if value is None or value is _NOT_PLAIN:
                return is_module(node)
            for setting in settings:
                if _fits(setting, word, value):
                    found[setting].append((path, value))
            return True

        for _ in leaves(self.tree, self.name, visit):
            pass
        return found

    def _plain(self, node: Data, hops: int = 0) -> Data:
        """A setting's value as a number, a name, None or a list of them; else _NOT_PLAIN."""
        if isinstance(node, dict) and (key := next((key for key in _UNWRAPPED if key in node), None)):
            slope = node.get("negative_slope", node.get("alpha"))
            node = node[key] if slope is None else f"{node[key]}:{slope}"
        if isinstance(node, Instance | Global):
            slope = dig(node, "negative_slope") or dig(node, "alpha")
            kind = class_name(node.kind if isinstance(node, Instance) else node)
            return f"{kind}:{slope}" if isinstance(slope, float) else kind
        if isinstance(node, list | tuple) and len(node) <= 1024 and hops < 4:
            items = [self._plain(item, 4) for item in node]
            return _NOT_PLAIN if _NOT_PLAIN in items else items
        if not isinstance(node, str):
            return node if isinstance(node, int | float | None) else _NOT_PLAIN
        text = node.strip()
        if (link := re.fullmatch(r"\$\{([\w.]+)\}", text)) and hops < 3:
            return self._plain(stated(self.tree, *link[1].split("."), default=_ABSENT), hops + 1)
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?\.?inf", text, re.IGNORECASE):
            number = float(text.replace(".inf", "inf"))
            return int(number) if number.is_integer() else number
        if re.fullmatch(r"[\[(]?\d+(\s*,\s*\d+)*\s*,?[\])]?", text):
            return [int(number) for number in re.findall(r"\d{1,18}", text)]
        return {"true": True, "false": False, "null": None, "": None}.get(text.lower(), text)

    def describes_network(self) -> bool:
        return any(self._entries[setting] for setting in _SETTINGS) or self._has_blank_activation()

    def _has_blank_activation(self) -> bool:
        """In a file, that may mean the code's default, no activation, or a value that was lost."""
        is_the_runs = self.basis in (Basis.CONFIG, Basis.FOUND_CONFIG) and not self.is_stray
        return is_the_runs and bool(self._entries[_BLANK])

    def widths(self) -> list[set[int]]:
        """The hidden widths of each network that it gives them for, under a library's own key too."""
        values = [value for _, value in self._entries["width"]]
        for keys, value in leaves(self.tree, self.name):
            if keys and keys[-1] in ("units", "layers") and isinstance(value, list):
                values.append(value)
        lists = [value if isinstance(value, list) else [value] for value in values]
        networks = [{item for item in items if type(item) is int and item > 0} for items in lists]
        return [widths for widths in networks if widths]

    def is_understood(self) -> bool:
        """Whether it agrees with itself, and every activation that it names is known."""
        try:
            found = {setting: self.setting(setting) for setting in _SETTINGS}
        except RefusedError:
            return False
        values = [entry[1] for name in ("activation", "final_activation") if (entry := found[name])]
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
        return all(activations.lookup(item) for item in items if isinstance(item, str))

    def setting(self, setting: str, critic: bool = False) -> tuple[str, Data] | None:
        """A setting's key and value for the policy or its critic, refusing values that conflict."""
        by_role: dict[str, list[tuple[Keys, Data]]] = {"actor": [], "critic": [], "shared": [], "noise": []}
        for keys, value in self._entries[setting]:
            # W&B wraps each top-level entry in `value`, which is no critic.
            named = keys[:1] + keys[2:] if keys[1:2] == ("value",) else keys
            by_role[role("/".join(named))].append((keys, value))
        entries = (by_role["critic"] or by_role["shared"]) if critic else []
        entries = entries or by_role["actor"] or by_role["shared"]
        for keys, value in entries[1:]:
            if not _agree(value, entries[0][1]):
                raise RefusedError(
                    f"{self.name} contradicts itself: {'.'.join(entries[0][0])} is {entries[0][1]} but "
                    f"{'.'.join(keys)} is {value}. "
                    "Correct one, or give the value by flag or with --no-config."
                )
        return (".".join(entries[0][0]), entries[0][1]) if entries else None

    def activation(
        self, setting: str, dialect: str, place: tuple[int, int], critic: bool
    ) -> list[Claim[Activation]]:
        """The claim on one activation. `place` is its index among the hidden layers, and their number."""
        try:
            key, value = self.setting(setting, critic) or ("", None)
        except RefusedError as error:
            return [Claim(activations.RELU, self.basis, problem=str(error))]
        if value is None and setting == "activation" and self._has_blank_activation():
            blank = ".".join(self._entries[_BLANK][0][0])
            problem = f"{blank} in {self.name} is empty. Fill it in, or set --activation."
            return [Claim(activations.RELU, self.basis, problem=problem)]
        if isinstance(value, list):
            if len(value) not in (1, place[1], place[1] + 1) and not critic:
                problem = f"{self.name} lists {len(value)} activations in {key} for {place[1]} hidden layers."
                return [Claim(activations.RELU, self.basis, problem=f"{problem} Set --activation.")]
            if not value:
                return []
            # A gap in a list of activations is a layer that has none.
            value = value[min(place[0], len(value) - 1)] or "identity"
        return self.claim(key, value, dialect)

    def claim(self, key: str, value: Data, dialect: str) -> list[Claim[Activation]]:
        if not isinstance(value, str):
            return []
        if activation := activations.lookup(value, dialect):
            why = f"{self.name} {_UNTIED}" if self.basis == Basis.DEFAULT else f"{key} in {self.name}"
            return [Claim(activation, self.basis, why)]
        advice = suggestion(value, activations.PARAMETERS)
        problem = f"{key} in {self.name} is the unknown activation '{value}'. {advice} Or set --activation."
        return [Claim(activations.RELU, self.basis, problem=problem)]

    def norm_placement(self) -> list[Claim[str]]:
        key, value = self.setting("norm_placement") or ("", None)
        if isinstance(value, bool):
            value = "after" if value == ("after" in key.lower()) else "before"
        side = re.match(r"after|before|p(re|ost)(?=.?act)", str(value).lower())
        return [Claim("after" if side[0] in ("after", "post") else "before", self.basis, key)] if side else []


def _fits(setting: str, word: str, value: Data) -> bool:
    """Whether a value can be this setting's. `hidden_layers` is a depth as a number, and widths as a list."""
    is_list = isinstance(value, list)
    if is_list and None in value:
        return setting == "activation" and any(value)
    if word.endswith("hiddenlayers"):
        return is_list == (setting == "width")
    return True


def _agree(a: Data, b: Data) -> bool:
    first, second = ([*value] if isinstance(value, list) else [value] for value in (a, b))
    if not (isinstance(a, list) and isinstance(b, list)):
        first, second = list(dict.fromkeys(first)), list(dict.fromkeys(second))
    return _meanings(first) == _meanings(second)


def _meanings(values: Iterable[Data]) -> list[Data]:
    return [
        (activations.lookup(value) or value.lower()) if isinstance(value, str) else value for value in values
    ]
