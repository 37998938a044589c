"""Builds the network that a user's spec describes."""

from collections.abc import Mapping, Sequence

from .. import ir
from ..decisions import FORWARD, Basis, Claim, Decision, assume
from ..errors import RefusedError, ShapeError, listing, suggestion
from ..formats.weights.layers import clean_path
from ..ir import ops
from ..ir.shapes import show
from . import conditions, spec
from .assemble import Wiring
from .scope import as_number


def declared_inputs(written: spec.Spec, name: str) -> dict[str, ir.Value]:
    if not written.inputs:
        raise RefusedError(
            f"{name} has no `inputs`. Give each one's shape without the batch, as in `obs: [10]`."
        )
    first = next(iter(written.inputs))
    tokens = {
        source
        for index, entry in enumerate(written.layers)
        if isinstance(entry, spec.Embedding)
        for source in _sources(entry) or ([first] if index == 0 else [])
    }
    inputs = {}
    for key, declared in written.inputs.items():
        if not isinstance(declared, spec.Input):
            declared = spec.Input(declared, "int64" if key in tokens else "float32")
        inputs[key] = ir.apply(ops.Input(tuple(declared.shape), declared.dtype))
    return inputs


def follow(net: Wiring, written: spec.Spec, name: str, is_policy: bool = False) -> None:
    """Add the spec's layers after the wiring's inputs, and name its outputs."""
    net.basis = Basis.SPEC
    conditions.check(net.weights, written, name)
    if written.guessed:
        _state_the_guess(net, written, name)
    values = dict(net.inputs)
    for key, declared in written.inputs.items():
        shape = declared.shape if isinstance(declared, spec.Input) else declared
        if _find(key, values, f"{name}, at inputs").shape != tuple(shape):
            raise RefusedError(
                f"{name}, at inputs.{key}: the checkpoint's observation is {show(values[key].shape)}, not "
                f"{show(shape)}. Correct the shape."
            )
    value = next(iter(values.values()))
    for index, entry in enumerate(written.layers):
        place = f"{name}, at layers[{index}]"
        inputs = [_operand(net, source, values, place) for source in _sources(entry)] or [value]
        try:
            value = net.add(entry, *inputs)
        except RefusedError as error:
            advice = (
                " Check its settings, `from` and the order of the layers."
                if isinstance(error, ShapeError)
                else ""
            )
            raise RefusedError(f"{place}: {error}{advice}") from error
        if entry.name in values:
            raise RefusedError(f"{place}: the name '{entry.name}' is already taken. Choose another.")
        if entry.name:
            values[entry.name] = value
            net.name_constant(entry.name, value)
    if not written.outputs or is_policy:
        values.setdefault("logits", value)
    for key in written.outputs:
        if not (is_policy and key == "action"):
            net.outputs[key] = _find(key, values, f"{name}, at outputs")
    net.outputs |= {key: values[key] for key in ("logits", "value") if key in values}
    known = {part: None for tensor in net.weights.tensors for part in _prefixes(tensor)}
    for path in map(net.weights.own_path, written.unused):
        if path not in known:
            raise RefusedError(f"{name}, at unused: there is no weight '{path}'. {suggestion(path, known)}")
        net.leave_out("listed as unused in the spec", path)


def _sources(entry: spec.Entry) -> Sequence[str | float]:
    return [entry.sources] if isinstance(entry.sources, str) else entry.sources or []


def _operand(net: Wiring, source: str | float, values: Mapping[str, ir.Value], place: str) -> ir.Value:
    """An input or an earlier layer; or else a stored tensor; or else a number."""
    if not isinstance(source, str):
        return net.number(source)
    if source not in values and clean_path(source) in net.weights.tensors:
        return net.tensor(clean_path(source))
    if source not in values and (number := as_number(source)) is not None:
        return net.number(number)
    return _find(source, values, place)


def _state_the_guess(net: Wiring, written: spec.Spec, name: str) -> None:
    why = f"{name} says `guessed: true`" if written.written_by else f"{name} says that it is a guess"
    remedy = "Check it against the model's code, and then delete that line."
    if written.assumed:
        assume(net.choose, "spec", f"what the spec has for {listing(written.assumed)}", why, remedy)
    else:
        # One without `written_by` does not say what was assumed, and its export cannot be judged anew.
        claim = Claim("a plain chain", Basis.CONVENTION, why)
        net.choose(Decision(FORWARD, "", (claim,), remedy, is_accepted=not written.written_by))


def _find(key: str, values: Mapping[str, ir.Value], place: str) -> ir.Value:
    if key not in values:
        raise RefusedError(f"{place}: no input or earlier layer is named '{key}'. {suggestion(key, values)}")
    return values[key]


def _prefixes(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:n]) for n in range(1, len(parts) + 1)]
