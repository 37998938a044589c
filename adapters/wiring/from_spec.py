"""Builds the network that a user's spec describes."""

from collections.abc import Mapping

from .. import ir
from ..decisions import FORWARD, Basis, Claim, Decision, assume
from ..errors import RefusedError, ShapeError, listing, suggestion
from ..ir import sizes
from ..ir.graph import open_sizes
from ..ir.shapes import show
from ..spec import conditions, entries, upgrade
from ..spec.document import VERSION, Spec
from .assemble import Wiring


def declared_inputs(written: Spec, name: str, batch_size: int | None = None) -> dict[str, ir.Value]:
    """A spec may be for one size of batch, if that is the one asked for."""
    if not written.inputs:
        shape = "[batch, 10]" if written.version == VERSION else "[10]"
        raise RefusedError(f"{name} has no `inputs`. Give each one's shape, as in `obs: {shape}`.")
    inputs = {key: ir.apply(declared) for key, declared in written.declared().items()}
    key, first = next(iter(inputs.items()))
    if ir.BATCH.text not in open_sizes(inputs.values()) and first.shape[:1] != (batch_size,):
        fixed = (
            f" If it holds for a batch of {first.shape[0]} only, give that with --batch-size."
            if first.row
            else ""
        )
        raise RefusedError(
            f"{name}, at inputs.{key}: a shape of version {VERSION} has the batch too. "
            f"Write {show(['batch', *first.shape])}.{fixed}"
        )
    return inputs


def follow(net: Wiring, written: Spec, name: str, is_policy: bool = False) -> None:
    """Add the spec's layers after the wiring's inputs, and name its outputs."""
    net.basis = Basis.SPEC
    conditions.check(net.weights, written, name)
    if written.guessed:
        _state_the_guess(net, written, name)
    value = next(iter(net.inputs.values()))
    if ir.BATCH.text not in open_sizes(net.inputs.values()):
        net.memory.rows = value.shape[0]
    scope = entries.Scope(net.leaves, net.memory, dict(net.inputs), _sizes(net, written, name))
    values, is_old = scope.values, written.version < VERSION
    try:
        net.conditions += [sizes.parse_condition(text, scope.sizes) for text in written.conditions]
    except ShapeError as error:
        raise RefusedError(f"{name}, at conditions: {error}. Write each as in `height % 4 == 0`.") from error
    for index, entry in enumerate(written.layers):
        place = f"{name}, at layers[{index}]"
        try:
            inputs = [scope.operand(source) for source in entry.read] or [value]
        except ShapeError as error:
            raise RefusedError(f"{place}: {error}{'' if str(error).endswith('?') else '.'}") from error
        try:
            value = net.add(entry, *inputs, scope=scope, add=upgrade.add if is_old else entries.add)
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
    if not written.outputs or is_policy:
        values.setdefault("logits", value)
    named = [key for key in written.outputs if not (is_policy and key == "action")]
    for key in (*named, *(key for key in ("logits", "value") if key in values)):
        output = _find(key, values, f"{name}, at outputs")
        if 0 in output.shape:
            raise RefusedError(
                f"{name}, at outputs: '{key}' is empty, as {show(output.shape)}. Check its slices."
            )
        net.outputs[key] = upgrade.as_output(output) if is_old or output.constant else output
    known = {part: None for tensor in net.weights.tensors for part in _prefixes(tensor)}
    present = [x for x in written.unused if x not in written.tensors or x in net.weights.tensors]
    for path in map(net.weights.own_path, present):
        if path not in known:
            raise RefusedError(f"{name}, at unused: there is no weight '{path}'. {suggestion(path, known)}")
        net.leave_out("listed as unused in the spec", path)


def _sizes(net: Wiring, written: Spec, name: str) -> dict[str, ir.Size]:
    """What the spec's names of sizes stand for. A trainer's checkpoint may have the inputs' numbers."""
    found: dict[str, ir.Size] = {ir.BATCH.text: ir.BATCH}
    for key, declared in written.declared().items():
        shape = _find(key, net.inputs, f"{name}, at inputs").shape
        pairs = list(zip(declared.shape, shape, strict=False))
        if len(shape) != len(declared.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            start = 1 if written.version < VERSION else 0
            raise RefusedError(
                f"{name}, at inputs.{key}: the checkpoint's observation is {show(shape[start:])}, not "
                f"{show(declared.shape[start:])}. Correct the shape."
            )
        found |= {str(stated): size for stated, size in pairs if isinstance(stated, ir.Dim)}
    return found


def _state_the_guess(net: Wiring, written: Spec, name: str) -> None:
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
