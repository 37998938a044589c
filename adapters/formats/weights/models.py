"""Finds the models in a checkpoint's tree, and gives the weights of the chosen one."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from ... import limits
from ...errors import RefusedError, listing, suggestion, unsettled
from ...ir.tensor import Tensor
from ..containers.checkpoint import Checkpoint, Data, Instance, Keys, Table, leaves
from . import flax, names, torch
from .finite import as_weight
from .layers import WRAPPERS, Framework, Layer, Weights, clean_path, join
from .names import is_optimiser, role

_NOT_LAYERS = ("other", "vector")


class Contents(Struct):
    """Every tensor of a tree by path. `owners` has the path of the state_dict that held each.

    `lists` has the length of each plain list of floats, which is how `tolist()` saves a vector.
    """

    tensors: dict[str, Tensor] = field(default_factory=dict)
    owners: dict[str, str] = field(default_factory=dict)
    modules: list[str] = field(default_factory=list)
    objects: dict[str, Data] = field(default_factory=dict)
    wrappers: list[tuple[str, Data]] = field(default_factory=list)
    optimisers: list[str] = field(default_factory=list)
    lists: dict[str, int] = field(default_factory=dict)


def path_of(keys: Keys) -> str:
    parts = re.split(r"[/.,]", "/".join(keys))
    return join(*(part.removesuffix(":0") for part in parts if part not in WRAPPERS))


def is_module(node: Data) -> bool:
    """Whether this is a pickled torch.nn.Module."""
    return isinstance(node, Instance) and isinstance(node.attributes.get("_modules"), dict)


def is_optimiser_state(keys: Keys, node: Data) -> bool:
    if isinstance(node, Instance) and node.kind.module.startswith(("optax", "torch.optim")):
        return not is_module(node)  # an AveragedModel is from torch.optim too
    if isinstance(node, dict) and ("param_groups" in node or {"mu", "nu"} <= node.keys()):
        return True
    parts = re.split(r"[/.,]", keys[-1]) if keys else []
    return any(map(is_optimiser, parts)) and not _is_models_own(parts, node)


def _is_models_own(parts: list[str], node: Data) -> bool:
    """A layer or a parameter may be called `opt` too. An optimiser holds its tensors further down."""
    if isinstance(node, Tensor):
        is_weight = re.fullmatch(r"(weight|bias|running)(_\w+)?", parts[-1]) and not names.is_moment(parts)
        return bool(is_weight) or parts == ["trace"]
    is_layer = isinstance(node, dict) and any(isinstance(node.get(x), Tensor) for x in ("kernel", "weight"))
    return is_layer and not names.is_moment(parts)


def contents(tree: Data, name: str) -> Contents:
    found = Contents()

    def add(path: str, owner: str, tensor: Tensor) -> None:
        if path in found.tensors and found.tensors[path] is not tensor:
            raise RefusedError(
                f"{name} has two tensors that are both named '{path}'. Rename one and save again."
            )
        found.tensors[path], found.owners[path] = tensor, owner

    def skip(keys: Keys, node: Data) -> bool:
        if is_optimiser_state(keys, node):
            found.optimisers.append(path_of(keys))
            return True
        if isinstance(node, list | tuple) and node and all(isinstance(item, float) for item in node):
            found.lists[path_of(keys)] = len(node)
        if isinstance(node, Table) and isinstance(recorded := node.attributes.get("_metadata"), dict):
            found.modules += [path_of((*keys, str(module))) for module in recorded]
        if is_module(node):
            for path, module in _submodules(node, path_of(keys), name):
                if path in found.objects:
                    found.wrappers.append((path, found.objects[path]))
                found.objects[path] = module
                for leaf, tensor in (
                    module.attributes["_parameters"] | module.attributes["_buffers"]
                ).items():
                    if isinstance(tensor, Tensor):
                        add(join(path, leaf), path_of(keys), tensor)
        return is_module(node) or keys[-1:] == ("_flat_weights",)

    for keys, leaf in leaves(tree, name, skip):
        if isinstance(leaf, Tensor):
            add(path_of(keys), path_of(keys[:-1] if keys and "." in keys[-1] else keys[:-2]), leaf)
    return found


def _submodules(root: Instance, path: str, name: str) -> Iterator[tuple[str, Instance]]:
    stack = [(path, root, 0)]
    for count in range(limits.OPERATIONS.most + 2):
        limits.OPERATIONS.check(count, name)
        if not stack:
            return
        path, module, depth = stack.pop()
        limits.NESTING.check(depth, name)
        yield path, module
        children = [(key, child) for key, child in module.attributes["_modules"].items() if is_module(child)]
        stack += [(path_of((path, key)), child, depth + 1) for key, child in reversed(children)]


def weights_of(tree: Data, name: str) -> Weights:
    """All of a tree as one model, for a library that knows its own layout."""
    found = contents(tree, name)
    return _weights(name, _without_nnx_values(found.tensors), "", found.objects)


def model_names(checkpoint: Checkpoint) -> list[str]:
    found = contents(checkpoint.tree, checkpoint.name)
    return _roots(found, _without_nnx_values(found.tensors))


def choose_model(
    checkpoint: Checkpoint, key: str | None, prefer: Callable[[list[str]], bool] | None = None
) -> Weights:
    """The only model, the actor with its critic, or the one that `--weights` names.

    Where there are several, `prefer` is asked of each one's tensors, and may single one out.
    """
    found = contents(checkpoint.tree, checkpoint.name)
    tensors = _without_nnx_values(found.tensors)
    if not any(tensor.is_float and tensor.ndim for tensor in tensors.values()):
        held = "only optimiser state" if found.optimisers else "no weights"
        raise RefusedError(
            f"{checkpoint.name} holds {held}, so there is no model to export. Save the model's parameters."
        )
    roots = _roots(found, tensors)
    if key:
        return _chosen(checkpoint, found, roots, [_find(key, tensors, checkpoint.name)])
    preferred = [root for root in roots if prefer and prefer([x for x in tensors if _is_below(x, root)])]
    chosen = preferred if len(preferred) == 1 < len(_policies(roots)) else _likely(roots, checkpoint.name)
    return _chosen(checkpoint, found, roots, chosen)


def choose_parts(checkpoint: Checkpoint, paths: Sequence[str]) -> Weights:
    """The model made of what lies below these paths, for a library that knows where its networks are."""
    return _chosen(checkpoint, contents(checkpoint.tree, checkpoint.name), paths, list(paths))


def _chosen(checkpoint: Checkpoint, found: Contents, roots: Sequence[str], chosen: list[str]) -> Weights:
    tensors = _without_nnx_values(found.tensors)
    base = chosen[0] if len(chosen) == 1 else _common(chosen)

    def inside(path: str) -> str | None:
        if any(_is_below(path, root) for root in chosen):
            return plain_path(path.removeprefix(base))
        holder, statistics, rest = f"/{path}".partition("/batch_stats/")
        # Running statistics sit beside the parameters, at the same paths.
        owner = plain_path(base.removeprefix(holder.strip("/")))
        if not statistics or not _is_below(base, holder.strip("/")):
            return None
        if _is_below(rest, owner):
            return plain_path(rest.removeprefix(owner))
        return plain_path(rest) if base in roots else None

    own = {new: tensor for path, tensor in tensors.items() if (new := inside(path)) is not None}
    parts = [path.split("/") for path in tensors if inside(path) is not None]
    is_sorted = parts == sorted(parts) or list(own) == sorted(own)
    outside = {path: tensor.size for path, tensor in tensors.items() if inside(path) is None}
    objects = {new: module for path, module in found.objects.items() if (new := inside(path)) is not None}
    return replace(
        _weights(checkpoint.name, own, base, objects),
        order="made" if checkpoint.ordered and (found.modules or found.objects or not is_sorted) else "none",
        modules=tuple(new for path in (*found.modules, *found.objects) if (new := inside(path)) is not None),
        objects=objects,
        wrappers=tuple((new, module) for path, module in found.wrappers if (new := inside(path)) is not None),
        outside=tuple(outside),
        outside_sizes=outside | found.lists,
    )


def _weights(name: str, tensors: Mapping[str, Tensor], chosen: str, objects: Mapping[str, Data]) -> Weights:
    named = {path: as_weight(tensor, path) for path, tensor in tensors.items()}
    framework, layers = _layers(named, objects)
    return Weights(name, framework, named, layers, chosen=chosen)


def _layers(tensors: Mapping[str, Tensor], objects: Mapping[str, Data]) -> tuple[Framework, dict[str, Layer]]:
    is_torch = sum(map(torch.is_weight, tensors))
    is_flax = sum(path.rpartition("/")[2] in ("kernel", "w") for path in tensors)
    if is_torch > is_flax:
        return torch.TORCH, torch.layers(tensors, objects)
    return flax.framework(tensors), flax.layers(tensors)


def _without_nnx_values(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {without_nnx_value(path): tensor for path, tensor in tensors.items()}


def without_nnx_value(path: str) -> str:
    return re.sub(r"(?<=\w)/(raw_)?value$", "", path)


def plain_path(path: str) -> str:
    """A path without Flax's collection names."""
    return join(*(part for part in path.split("/") if part not in ("params", "batch_stats")))


def _is_below(path: str, root: str) -> bool:
    return not root or path == root or path.startswith(f"{root}/")


def _common(paths: list[str]) -> str:
    first, last = min(path.split("/") for path in paths), max(path.split("/") for path in paths)
    shared = next((i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))
    return join(*first[:shared])


def _roots(found: Contents, tensors: Mapping[str, Tensor]) -> list[str]:
    """The paths at which whole models begin."""
    framework, layers = _layers(tensors, found.objects)
    owners = {path.rpartition("/")[0]: owner for path, owner in found.owners.items()}
    members: dict[str, list[Layer]] = {}
    for path, layer in layers.items():
        if layer.kind not in _NOT_LAYERS and "batch_stats" not in path.split("/"):
            collection = re.match(r"(.*/)?\w*params\w*(?=/|$)", path)
            owner = owners.get(path, next(iter(found.owners.values())))
            root = owner if framework is torch.TORCH else collection[0] if collection else ""
            members.setdefault(root if _is_below(path, root) else "", []).append(layer)
    return [twin for root, held in members.items() for twin in _twins(root, held)] or [""]


def _twins(root: str, layers: list[Layer]) -> list[str]:
    """The root, or its children if they are copies of one network, such as an online and a target net."""
    shared = _common([layer.path for layer in layers])
    depth = len(shared.split("/")) if shared else 0
    shapes: dict[str, list[tuple[str, tuple[int, ...]]]] = {}
    for layer in layers:
        parts = layer.path.split("/")
        weight = layer.tensors.get("weight")
        signature = (join(*parts[depth + 1 :]), weight.shape if weight else ())
        shapes.setdefault(join(*parts[: depth + 1]), []).append(signature)
    copies: dict[tuple[tuple[str, tuple[int, ...]], ...], list[str]] = {}
    for child, signatures in shapes.items():
        copies.setdefault(tuple(sorted(signatures)), []).append(child)
    for signatures_, children in copies.items():
        policies = [child for child in children if role(child.rpartition("/")[2]) in ("actor", "shared")]
        is_named_copy = any(map(names.is_copy, policies))
        matrices = [shape for _, shape in signatures_ if len(shape) == 2]
        is_block = sorted(shape[0] for shape in matrices) == sorted(shape[1] for shape in matrices)
        if len(policies) > 1 and (is_named_copy or (len(copies) == 1 and not is_block)):
            return list(shapes)
    return [root]


def _policies(roots: list[str]) -> list[str]:
    """The models that are not named as critics; all of them if every one is."""
    shared = _common(roots)
    return [root for root in roots if role(root.removeprefix(shared)) != "critic"] or roots


def _likely(roots: list[str], name: str) -> list[str]:
    policies = _policies(roots)
    critics = [root for root in roots if root not in policies]
    if len(policies) > 1:
        count = "two" if len(policies) == 2 else len(policies)
        problem = f"{name} holds {count} models, {listing(policies)}. Choose one with --weights."
        online = [root for root in policies if "target" not in root.lower()]
        raise unsettled(("--weights", online[0] if len(online) == 1 else "KEY"), problem)
    return [*policies, *critics] if len(critics) == 1 else policies


def _find(key: str, tensors: Mapping[str, Tensor], name: str) -> str:
    wanted = path_of((clean_path(key),))
    prefixes = {
        join(*parts[:n]): None for path in tensors for parts in [path.split("/")] for n in range(len(parts))
    }
    found = [wanted] if wanted in prefixes else [path for path in prefixes if path.endswith(f"/{wanted}")]
    found = [path for path in found if "batch_stats" not in path]
    if len(found) != 1:
        known = found or [path for path in prefixes if len(path) > 0 and path.count("/") < 2]
        raise RefusedError(
            f"--weights '{key}' does not name one model in {name}. {suggestion(wanted, known)}"
        )
    return found[0]
