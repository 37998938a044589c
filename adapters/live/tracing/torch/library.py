"""A model that a library opened from its own folder."""

from collections.abc import Callable, Mapping, Sequence

from torch import nn

from .... import ir
from ....formats.weights.hyperparameters import Setting
from ...kinds import Live


class LibraryModel(nn.Module):  # type: ignore[misc]
    """`rows` are its inputs, which `call` passes to the model. `notes` say what the caller must do.

    `paths` has the place in the checkpoint of each weight that was loaded. The library ignores the others.
    `settings` are those of its config.
    """

    def __init__(
        self,
        model: Live,
        rows: Mapping[str, ir.Row],
        paths: Mapping[str, str],
        notes: Sequence[str],
        settings: Mapping[str, Setting],
        call: Callable[[Live, dict[str, Live]], Live],
    ) -> None:
        super().__init__()
        self.module = model  # a name that paths leave out
        self.rows, self.notes, self.settings, self._call = rows, notes, settings, call
        self.paths = {f"module.{key}": path for key, path in paths.items()}

    def forward(self, inputs: dict[str, Live]) -> Live:
        return self._call(self.module, dict(inputs))
