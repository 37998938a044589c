"""Records a forward with torch.export, and reads the result as a .pt2 file is read."""

import io
import logging
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import torch
from msgspec import Struct

from ...decisions import Choose
from ...errors import RefusedError, ShapeError
from ...formats.containers.blob import Blob
from ...formats.containers.detect import open_blob
from ...formats.weights.layers import Weights
from ...graphs.flow import ends
from ...graphs.flow.flow import AcrossBatchError, Flow, Graph, UnsupportedError
from ...graphs.torch.pt2 import Program
from ..kinds import Live, blamed_on
from ..torch_copies import is_plain
from . import distributions
from .model import TracingError, without_data
from .torch_forward import Forward

# torch.export and the settings below belong to the whole process.
_ONE_AT_A_TIME = threading.RLock()
_KEEP_PLAIN = "Keep plain parameters and buffers in it, or name a part that does with --method."
_REMEDY = (
    "A forward cannot be traced if it branches on its data, or takes numbers out of a tensor with .item() "
    "or NumPy. Use tensor operations there, such as torch.where, and take out any check of the data."
)


class Recording(Struct, frozen=True):
    """`paths` has the checkpoint's path for each of the program's tensors that is a weight.

    `outcomes` has the key of each result, with an error if the program does not give that one.
    """

    program: Program
    batch_size: int
    arguments: Sequence[ends.Argument]
    outcomes: Mapping[ends.Key, RefusedError | None]
    paths: Mapping[str, str]
    renewed: Mapping[str, ends.Key]

    def follow(self, weights: Weights, wanted: Sequence[str], choose: Choose) -> ends.Followed:
        def run(g: Graph, flows: Sequence[Flow]) -> ends.Results:
            given = iter(self.program.run(g, flows, self.paths.get).values())
            return {key: error or next(given) for key, error in self.outcomes.items()}

        try:
            return ends.follow(
                weights, choose, self.batch_size, self.arguments, run, renewed=self.renewed, wanted=wanted
            )
        except distributions.NoActionError as error:
            raise ends.refusal(self.program.name, error, distributions.REMEDY) from error
        except AcrossBatchError as error:
            remedy = (
                "An exported graph answers each row by itself, so give that operation an axis other than the "
                "batch. If the model takes another shape, give one row with --input or example_inputs=."
            )
            raise ends.refusal(self.program.name, error, remedy) from error
        except (UnsupportedError, ShapeError) as error:
            raise ends.refusal(self.program.name, error) from error


@contextmanager
def inference() -> Iterator[None]:
    """A Distribution's checks of its arguments branch on the data, so they are switched off."""
    distribution = torch.distributions.Distribution
    with _ONE_AT_A_TIME, torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        was_validated = distribution._validate_args
        distribution.set_default_validate_args(False)
        try:
            yield
        finally:
            distribution.set_default_validate_args(was_validated)


@contextmanager
def _silenced() -> Iterator[None]:
    """When it fails, torch.export prints and logs the whole graph so far."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def record(who: str, forward: Forward, tensors: Sequence[Live]) -> tuple[Program, dict[str, Live]]:
    """The program, and the module's own tensor for each name that the program may use."""
    held = dict(forward.named_parameters(remove_duplicate=False))
    held |= forward.named_buffers(remove_duplicate=False)
    saved = io.BytesIO()
    odd = next((name.removeprefix("module.") for name, x in held.items() if not is_plain(x)), None)
    remedy = f"'{odd}' is sparse or quantised. {_KEEP_PLAIN}" if odd else _REMEDY
    with inference(), _silenced(), blamed_on(f"tracing {who}", remedy, TracingError), without_data(who):
        program = torch.export.export(forward, tuple(tensors), strict=False)
        program.example_inputs = None
        held = program.constants | held
        for table in (program.state_dict, program.constants):
            table.update({name: _alone(x) for name, x in table.items() if isinstance(x, torch.Tensor)})
        torch.export.save(program, saved)
    try:
        return Program(open_blob(Blob.of(who, saved.getvalue()))), held
    except RefusedError as error:
        # The reader speaks of a file, and the user has none.
        raise TracingError(
            f"torch.export recorded {who} with tensors that are not plain ones, such as sparse or quantised "
            f"tensors. {_KEEP_PLAIN}"
        ) from error


def _alone(x: Live) -> Live:
    """torch.export.save cuts a storage short if a view of it comes before the whole."""
    if x.layout != torch.strided or (x.is_contiguous() and x.untyped_storage().nbytes() == x.nbytes):
        return x
    copy = x.detach().clone(memory_format=torch.contiguous_format)
    return torch.nn.Parameter(copy, requires_grad=False) if isinstance(x, torch.nn.Parameter) else copy
