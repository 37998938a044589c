"""Gives a traced model the outputs that its reading from names and shapes has."""

from collections.abc import Mapping

from msgspec.structs import replace

from ...errors import RefusedError
from ...graphs.flow.ends import Followed, Key
from ...ir import ops, shapes
from ...wiring import spec


def renamed(followed: Followed, wanted: Mapping[str, ops.Shape]) -> Followed:
    """A key of the model's own stays. Any other result takes the first free name of its size."""
    net = followed.net
    results = {key: name for key, name in followed.outputs.items() if name in net.outputs}
    names: dict[Key, str] = {key: key for key in results if isinstance(key, str) and key in wanted}
    if not names:
        for key, name in results.items():
            size = shapes.size(net.outputs[name].shape)
            free = (x for x in wanted if x not in names.values() and shapes.size(wanted[x]) == size)
            if chosen := next(free, None):
                names[key] = chosen
    if not names:
        raise RefusedError("the trace gives none of the outputs that the weights suggest")
    values = {new: net.outputs[results[key]] for key, new in names.items()}
    net.outputs = {
        name: x if x.shape == wanted[name] else net.add(spec.Reshape(shape=shapes.spelled(wanted[name])), x)
        for name, x in values.items()
    }
    axes = {new: followed.batch_axes.get(results[key], 0) for key, new in names.items()}
    return replace(
        followed, outputs=names, batch_axes=axes, default=(next(x for x in wanted if x in values),)
    )
