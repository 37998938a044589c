"""Which sensors an ML-Agents policy has, and how large each is."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from ... import ir
from ...errors import RefusedError
from ...formats.weights.layers import Weights
from .. import parts

ENCODER = "network_body/observation_encoder"
BODY = "network_body/_body_endoder"  # the misspelling is theirs
ATTENTION_WIDTH = 128

Shape = tuple[ir.Size | None, ...]  # of one row
Sizes = Mapping[int, Shape]


class Sensor(Struct, frozen=True):
    """One input. `width` is that of its encoding, and `count` is above 1 for vectors that are joined."""

    index: int
    kind: Literal["vector", "camera", "buffer"]
    shape: Shape
    width: int
    count: int = 1

    @property
    def path(self) -> str:
        return f"{ENCODER}/processors/{self.index}"

    @property
    def stands_for(self) -> str:
        if self.count > 1:
            return f"sensors {self.index} to {self.index + self.count - 1}, side by side"
        return "a camera, flattened" if self.kind == "camera" and len(self.shape) == 1 else ""


def by_index(shapes: Mapping[str, Shape], count: int | None) -> dict[int, Shape]:
    """Shapes by port name as shapes by sensor. `obs` only means sensor 0 where there is no other."""
    found = {int(name[4:]): row for name, row in shapes.items() if re.fullmatch(r"obs_\d{1,4}", name)}
    return {0: shapes["obs"]} if "obs" in shapes and count in (1, None) else found


def with_weights(weights: Weights) -> list[int]:
    """The sensors that have tensors of their own. A vector without a normaliser has none."""
    matches = (re.match(rf"{ENCODER}/processors/(\d+)/", name) for name in weights.tensors)
    return sorted({int(match[1]) for match in matches if match})


def find(weights: Weights, count: int | None, sizes: Sizes) -> list[Sensor]:
    """The sensors in order. `count` is their number if the file records it; `sizes` are the known shapes."""
    recorded = {index: _recorded(weights, index, sizes.get(index)) for index in with_weights(weights)}
    spare = _body_reads(weights) - sum(sensor.width for sensor in recorded.values())
    if any(sensor.kind == "buffer" for sensor in recorded.values()):
        spare -= ATTENTION_WIDTH
    if count is None:
        count = max([*recorded, *sizes], default=-1) + 1
        if spare and count == len(recorded):
            count += 1
    plain = [index for index in range(count) if index not in recorded]
    sensors = [*recorded.values(), *_plain_vectors(plain, spare, sizes, weights.name)]
    return sorted(sensors, key=lambda sensor: sensor.index)


def _body_reads(weights: Weights) -> int:
    first = next(layer for layer in weights.under(BODY) if layer.kind == "dense")
    owner, is_generated, _ = first.path.partition("/hypernet/")
    if not is_generated:
        return parts.reads(first, weights)
    return weights.tensor(f"{owner}/hypernet/5/bias").size // weights.tensor(f"{owner}/bias").size


def _recorded(weights: Weights, index: int, given: Shape | None) -> Sensor:
    path = f"{ENCODER}/processors/{index}"
    if mean := weights.tensors.get(f"{path}/normalizer/running_mean"):
        return Sensor(index, "vector", (mean.size,), mean.size)
    layers = weights.under(path)
    dense = next((layer for layer in layers if layer.kind == "dense"), None)
    if dense is None:
        raise parts.unknown("sensor encoder", path, weights.name)
    width, reads = dense.tensor("weight").shape
    if "self_ent_encoder" in dense.path:
        # Where the agent has other sensors, their encoding stands before each entity's own numbers.
        own = reads - ATTENTION_WIDTH if weights.under(f"{ENCODER}/x_self_encoder") else reads
        return Sensor(index, "buffer", _filled((None, own), given), 0)
    if conv := next((layer for layer in layers if layer.kind == "conv"), None):
        return Sensor(index, "camera", _filled((conv.tensor("weight").shape[1], None, None), given), width)
    return Sensor(index, "camera", given if given and len(given) == 3 else (reads,), width)


def _filled(shape: Shape, given: Shape | None) -> Shape:
    """The open sizes from `given`. Whoever stated a shape that contradicts the file is told so later."""
    if given is None or len(given) != len(shape):
        return shape
    return tuple(size or other for size, other in zip(shape, given, strict=True))


def _plain_vectors(indices: list[int], spare: int, sizes: Sizes, source: str) -> list[Sensor]:
    """Share the spare width out. Neighbours whose widths nobody gave become one input."""
    vectors = {index: sizes[index][0] for index in indices if len(sizes.get(index, ())) == 1}
    widths = {index: width for index, width in vectors.items() if isinstance(width, int)}
    rest = spare - sum(widths.values())
    groups: list[list[int]] = []
    for index in indices:
        is_neighbour = bool(groups) and groups[-1][-1] == index - 1
        if is_neighbour and index not in widths and (groups[-1][0] not in widths or rest == 0):
            groups[-1].append(index)
        else:
            groups.append([index])
    unsized = [group for group in groups if group[0] not in widths]
    flags = " ".join(f"--input obs_{index}=N" for index in indices)
    if len(unsized) > 1:
        raise RefusedError(
            f"{source} records only the total width, {spare}, of its vector sensors without a normaliser, "
            f"and another sensor stands between them. Give each one's width: {flags}."
        )
    if unsized and rest >= len(unsized[0]):
        widths[unsized[0][0]] = rest
    elif unsized or rest:
        raise RefusedError(
            f"{source} has {len(indices)} vector sensors without a normaliser, {spare} wide in all, and the "
            f"given widths add up to {spare - rest}. Give the width of each: {flags}."
        )
    return [
        Sensor(first, "vector", (widths[first],), widths[first], 1 + len(more)) for first, *more in groups
    ]
