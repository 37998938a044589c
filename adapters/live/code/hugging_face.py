"""The models of transformers and sentence-transformers, with their ports and their weights' saved names."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import transformers

from ... import ir
from ...errors import RefusedError, listing
from ...formats.containers import pretrained
from ...formats.containers.checkpoint import Checkpoint
from ...formats.weights import fitting, hyperparameters
from ...ir import sizes
from ...ir.tensor import Tensor
from ..kinds import Live
from ..tracing.torch.library import LibraryModel
from ..trees import to_numpy

_OFFLINE = {"local_files_only": True, "trust_remote_code": False}
_EMBEDDINGS = ("token_embeddings", "sentence_embedding")
_TOKENS = ir.Row((sizes.named("seq"),), "int64")


def opened(library: str, folder: Path, checkpoint: Checkpoint, stated: Mapping[str, ir.Row]) -> LibraryModel:
    stored = {key: x for key, x in checkpoint.tree.items() if isinstance(x, Tensor)}
    with _quiet():
        if library == "transformers":
            return _transformer(folder, stored, stated)
        return _sentence_transformer(folder, stored, stated)


@contextmanager
def _quiet() -> Iterator[None]:
    log = transformers.utils.logging
    verbosity, had_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if had_bars:
            log.enable_progress_bar()


def _transformer(folder: Path, stored: Mapping[str, Tensor], stated: Mapping[str, ir.Row]) -> LibraryModel:
    config = transformers.AutoConfig.from_pretrained(folder, **_OFFLINE)
    kind = getattr(transformers, config.architectures[0]) if config.architectures else transformers.AutoModel
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **_OFFLINE)
    if missing := sorted(report["missing_keys"]):
        raise RefusedError(
            f"{folder.name} lacks {listing(missing, 4)}, which {type(model).__name__} would fill at random. "
            "Correct `architectures` in its config.json."
        )
    taken = inspect.signature(model.forward).parameters
    rows, notes = _with_stated(_usual_rows(model), stated, list(taken)), []
    has_cache = "use_cache" in taken and (model.can_generate() or getattr(config, "is_decoder", False))
    if has_cache:
        notes.append("give the whole sequence at each call, as the decoder's cache is left out")
    if (
        "token_type_ids" in taken
        and "token_type_ids" not in rows
        and getattr(config, "type_vocab_size", 0) > 1
    ):
        notes.append("give one text a row; for pairs, export with --input token_type_ids=seq:int64")
    fixed = {"return_dict": True} | ({"use_cache": False} if has_cache else {})
    paths = _saved_paths(model, stored)
    return LibraryModel(model, rows, paths, notes, _resolved(config), lambda net, x: net(**x, **fixed))


def _sentence_transformer(
    folder: Path, stored: Mapping[str, Tensor], stated: Mapping[str, ir.Row]
) -> LibraryModel:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32}, **_OFFLINE)
    places = pretrained.module_folders(folder)
    encoder = next((x for x in model.modules() if isinstance(x, transformers.PreTrainedModel)), None)
    if encoder is None or places[0]:
        raise RefusedError(
            f"{folder.name} does not begin with a model of transformers in the folder itself. Save it again "
            "with a current sentence-transformers, or give --model FILE.py:EXPRESSION."
        )
    own = {key: x for key, x in stored.items() if not key.startswith(tuple(f"{x}." for x in places if x))}
    prefix = next(name for name, part in model.named_modules() if part is encoder)
    paths = {f"{prefix}.{key}": path for key, path in _saved_paths(encoder, own).items()}
    for (name, part), place in list(zip(model.named_children(), places, strict=True))[1:]:
        paths |= {f"{name}.{key}": fitting.path_of(f"{place}.{key}") for key in part.state_dict()}
    names = getattr(model.tokenizer, "model_input_names", ("input_ids", "attention_mask"))
    usual = [x for x in ("input_ids", "token_type_ids", "attention_mask") if x in names]
    rows = _with_stated(dict.fromkeys(usual, _TOKENS), stated, usual)
    notes = [f"tokenise as the folder's tokenizer does, which cuts a text at {model.max_seq_length} tokens"]
    if prompt := model.prompts.get(model.default_prompt_name):
        if any(getattr(part, "include_prompt", True) is False for part in model.children()):
            raise RefusedError(
                f"{folder.name} leaves its default prompt out of the pooling, and token ids do not say where "
                "that ends. Give --model FILE.py:EXPRESSION with a forward that masks it."
            )
        notes.append(f"put the default prompt {prompt!r} before each text")

    def call(net: Live, features: dict[str, Live]) -> dict[str, Live]:
        results = net(features)
        return {
            name: results[name][..., : net.truncate_dim]
            if name == _EMBEDDINGS[1] and net.truncate_dim
            else results[name]
            for name in _EMBEDDINGS
        }

    return LibraryModel(model, rows, paths, notes, _resolved(encoder.config), call)


def _resolved(config: Live) -> dict[str, hyperparameters.Setting]:
    """With the defaults, which a later save may spell out, or change."""
    return hyperparameters.of_the_model(config.to_dict())


def _usual_rows(model: Live) -> dict[str, ir.Row]:
    config, taken = model.config, inspect.signature(model.forward).parameters
    main, rows = model.main_input_name, {}
    if main == "input_ids":
        rows = {name: _TOKENS for name in ("input_ids", "attention_mask") if name in taken}
    if main == "pixel_values" or ("pixel_values" in taken and hasattr(config, "vision_config")):
        vision = getattr(config, "vision_config", getattr(config, "encoder", config))
        side = getattr(vision, "image_size", None) or [sizes.named("height"), sizes.named("width")]
        sides = [side, side] if isinstance(side, int) else side
        rows["pixel_values"] = ir.Row((getattr(vision, "num_channels", 3), *sides))
    elif main == "input_values":
        rows[main] = ir.Row((sizes.named("samples"),))
    elif main == "input_features" and hasattr(config, "num_mel_bins"):
        rows[main] = ir.Row((config.num_mel_bins, 2 * config.max_source_positions))
    is_generative = model.can_generate() or type(model).__name__.endswith("Model")
    if getattr(config, "is_encoder_decoder", False) and "decoder_input_ids" in taken and is_generative:
        rows["decoder_input_ids"] = ir.Row((sizes.named("target"),), "int64")
    return rows


def _with_stated(
    usual: Mapping[str, ir.Row], stated: Mapping[str, ir.Row], taken: list[str]
) -> dict[str, ir.Row]:
    """A length that is stated for one input of tokens holds for the others. Ids and masks are integers."""
    if strays := [name for name in stated if name not in taken]:
        raise RefusedError(f"the model takes no {listing(strays)}. Give --input one of {listing(taken, 12)}.")
    length = next((x.shape for name, x in stated.items() if usual.get(name) == _TOKENS), _TOKENS.shape)
    rows = {name: ir.Row(length, "int64") if x == _TOKENS else x for name, x in usual.items()}
    for name, row in stated.items():
        is_whole = name.endswith(("_ids", "_mask")) and row.dtype == "float32"
        rows[name] = ir.Row(row.shape, "int64") if is_whole else row
    if not rows:
        raise RefusedError(
            f"the model's inputs are not known. Give --input for those it needs of {listing(taken, 12)}."
        )
    return rows


def _saved_paths(model: Live, stored: Mapping[str, Tensor]) -> dict[str, str]:
    """transformers renames weights as it loads them. Tensors that hold their own numbers show how."""
    state = model.state_dict()
    sources = {key: key for key in state if key in stored}
    tied = {state[key].data_ptr() for key in sources}
    if any(x.data_ptr() not in tied for x in state.values()):
        names = list(stored)
        numbered = {
            name: torch.full(stored[name].shape, float(place + 1)) for place, name in enumerate(names)
        }
        twin, report = type(model).from_pretrained(
            None, config=model.config, state_dict=numbered, dtype=torch.float32, output_loading_info=True
        )
        loaded = {key: x for key, x in twin.state_dict().items() if key not in report["missing_keys"]}
        sources = {key: names[int(x.flatten()[0]) - 1] for key, x in loaded.items() if x.numel()}
    for key, name in sources.items():
        own = to_numpy(state[key])
        if not np.array_equal(own, stored[name].read().astype(own.dtype), equal_nan=True):
            raise RefusedError(
                f"transformers computes '{key}' from the saved weights as it loads them, so it has no place "
                f"in the file. Load the model yourself, and pass it to exporter.export."
            )
    return {key: fitting.path_of(name) for key, name in sources.items()}
