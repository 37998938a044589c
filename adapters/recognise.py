"""The way in: which recogniser reads a checkpoint. A new trainer is one file and one line here."""

import importlib
from functools import partial

from msgspec.structs import replace

from . import standalone
from .decisions import Choose
from .errors import REAL_WEIGHTS, RefusedError, interpreting, listing
from .formats.containers import unread
from .formats.containers.checkpoint import Checkpoint, Format, leaves
from .formats.weights.models import contents, is_optimiser_state, model_names
from .ir.tensor import Tensor
from .reading import Reading, Request
from .trainers import Trainer
from .wiring.assemble import NetworkAsRead

# Each trainer's module, with the container formats worth importing it for.
_TRAINERS: dict[str, tuple[Format, ...]] = {
    "sbx": ("stable-baselines3",),
    "sb3.model": ("stable-baselines3",),
    "sb3.alone": ("torch", "torch (legacy)"),
    "rllib.old": ("rllib (old stack)",),
    "rllib.new": ("rllib (new stack)",),
    "rsl_rl": ("torch", "torch (legacy)", "tree"),
    "skrl": ("torch", "torch (legacy)", "tree"),
    "rl_games": ("torch", "torch (legacy)", "tree"),
    "sample_factory": ("torch", "torch (legacy)", "tree"),
    "mlagents": ("torch", "torch (legacy)", "tree", "ml-agents run"),
    "tianshou": ("torch", "torch (legacy)", "tree"),
    "cleanrl": ("torch", "torch (legacy)", "safetensors", "tree"),
    "brax": ("orbax", "pickle", "flax msgpack", "tree"),
}
# Every other trainer nests what it saves, so a bare state_dict is spared their imports.
_SAVE_BARE_WEIGHTS = ("tianshou", "cleanrl")


def _trainer(checkpoint: Checkpoint) -> Trainer | None:
    is_bare = _is_bare(checkpoint)
    for name, formats in _TRAINERS.items():
        if checkpoint.format in formats and (name in _SAVE_BARE_WEIGHTS or not is_bare):
            trainer: Trainer = importlib.import_module(f".trainers.{name}", __package__).TRAINER
            if trainer.matches(checkpoint):
                return trainer
    return None


def _is_bare(checkpoint: Checkpoint) -> bool:
    """Whether it is a torch file that holds one flat dict of tensors."""
    if checkpoint.format not in ("torch", "torch (legacy)") or not isinstance(checkpoint.tree, dict):
        return False
    return all(isinstance(value, Tensor) for value in checkpoint.tree.values())


def is_trainers(checkpoint: Checkpoint) -> bool:
    with interpreting(checkpoint.name):
        return _trainer(checkpoint) is not None


def for_a_trace(checkpoint: Checkpoint, request: Request) -> Request:
    with interpreting(checkpoint.name):
        trainer = _trainer(checkpoint)
    is_framed = trainer is not None and not (trainer.takes_weights or trainer.takes_normalizer)
    return replace(request, is_framed=is_framed)


def policies(checkpoint: Checkpoint) -> list[str]:
    """The policy ids of a checkpoint whose trainer has them."""
    with interpreting(checkpoint.name):
        trainer = _trainer(checkpoint)
        return trainer.policies(checkpoint) if trainer else []


def models(checkpoint: Checkpoint) -> list[str]:
    """The names that `--weights` can choose between."""
    if checkpoint.describes_itself:
        return []
    with interpreting(checkpoint.name):
        return [name for name in model_names(checkpoint) if name]


def tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Every tensor outside the optimiser's state, for a checkpoint in which no model was recognised."""
    with interpreting(checkpoint.name):
        everything = {
            "/".join(keys): x for keys, x in leaves(checkpoint.tree, checkpoint.name) if isinstance(x, Tensor)
        }
        return contents(checkpoint.tree, checkpoint.name).tensors or everything


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    """Recognise one model. Whatever an unexpected layout raises, now or at a build, becomes a refusal."""
    ids = policies(checkpoint)
    if ids and request.policy not in ids:
        if request.policy is not None or len(ids) > 1:
            asked = f"has no policy '{request.policy}'" if request.policy else "holds several policies"
            raise RefusedError(f"{checkpoint.name} {asked}. Give --policy one of {listing(ids, 30)}.")
        request = replace(request, policy=ids[0])
    with interpreting(checkpoint.name):
        trainer = _trainer(checkpoint)
        _check_options(checkpoint, request, trainer)
        _check_readable(checkpoint, request)
        is_traced = request.spec and request.spec.tensors  # such a spec is the whole of a model's forward
        if trainer is None:
            reading = standalone.read(checkpoint, request)
        elif is_traced or (request.weights and not trainer.takes_weights):
            request = for_a_trace(checkpoint, request) if is_traced else request
            reading = surround(
                checkpoint, request, standalone.read(checkpoint, request), is_traced=bool(is_traced)
            )
        else:
            reading = trainer.read(checkpoint, request)

    def build(choose: Choose) -> NetworkAsRead:
        with interpreting(checkpoint.name):
            return reading.build(choose)

    return replace(reading, build=build, checkpoint=checkpoint)


def surround(checkpoint: Checkpoint, request: Request, bare: Reading, *, is_traced: bool) -> Reading:
    """A reading of a trainer's network alone, with what the trainer does round it applied or in doubt."""
    with interpreting(checkpoint.name):
        trainer = _trainer(checkpoint)
        _check_normalizer(checkpoint, request, trainer)
        if trainer is None:
            return bare
        if request.policy is None and len(ids := policies(checkpoint)) == 1:
            request = replace(request, policy=ids[0])
        doubted = trainer.surround(checkpoint, request, bare)
        if not is_traced or trainer.takes_weights:
            return doubted
        from .trainers.parts import frame

        read = partial(trainer.read, checkpoint)
        return frame.framed(doubted, read, request, may_normalise=not trainer.takes_normalizer)


def _check_readable(checkpoint: Checkpoint, request: Request) -> None:
    if checkpoint.format == "equinox" and not request.spec:
        raise unread.Unread.EQUINOX.refusal(checkpoint.name)
    # Optimiser state is passed over, as it can be large enough to reach the limits.
    stored = (leaf for _, leaf in leaves(checkpoint.tree, checkpoint.name, is_optimiser_state))
    matrices = (leaf for leaf in stored if isinstance(leaf, Tensor) and leaf.ndim > 1)
    if (first := next(matrices, None)) and first.is_complex and all(other.is_complex for other in matrices):
        raise RefusedError(f"{checkpoint.name} holds complex weights. {REAL_WEIGHTS}")


def _check_options(checkpoint: Checkpoint, request: Request, trainer: Trainer | None) -> None:
    """An option that would have no effect is refused, since its user expects one."""
    _check_normalizer(checkpoint, request, trainer)
    is_traced_part = trainer is not None and request.spec is not None and request.spec.tensors
    if request.weights and checkpoint.describes_itself and not is_traced_part:
        raise RefusedError(
            f"--weights does not apply to {checkpoint.format} checkpoints. Use --outputs, --policy or --spec."
        )


def _check_normalizer(checkpoint: Checkpoint, request: Request, trainer: Trainer | None) -> None:
    if request.normalizer and not (trainer and trainer.takes_normalizer):
        raise RefusedError(
            f"--normalizer takes a Stable-Baselines3 VecNormalize file, and {checkpoint.name} is not from "
            "that library. Leave it out, or put the statistics in a spec as a `scale` layer."
        )
