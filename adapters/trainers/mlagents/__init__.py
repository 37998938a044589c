"""Unity ML-Agents: PPO, POCA and SAC. The keys tell all that the run's configuration.yaml does."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ... import ir
from ...decisions import assume
from ...errors import ShapeError
from ...formats.containers import mlagents_run
from ...formats.containers.checkpoint import Checkpoint, Data, Table, dig
from ...formats.weights.models import path_of
from ...ir.formulas import views
from ...ir.spaces import Box, Discrete
from ...ir.tensor import Tensor, derive
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead
from .. import Trainer, parts
from ..parts import PolicyBuilder, Steps, outside
from . import encoders, network_body
from .encoders import BODY, ENCODER, Sensor, Shape, Sizes

_MEAN = "action_model/_continuous_distribution/mu"
_NOISE = "action_model/_continuous_distribution/log_sigma"
_BRANCHES = "action_model/_discrete_distribution/branches"
_DESCRIPTIONS = (
    "version_number", "memory_size_vector", "continuous_act_size_vector", "discrete_act_size_vector",
    "is_continuous_int_deprecated", "act_size_vector_deprecated",
)  # fmt: skip


def matches(checkpoint: Checkpoint) -> bool:
    return all(map(_is_trainers, _behaviors(checkpoint).values()))


def policies(checkpoint: Checkpoint) -> list[str]:
    return [name for name in _behaviors(checkpoint) if name]


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    name = request.policy if policies(checkpoint) else None
    saved = _behaviors(checkpoint)[name or ""]
    critic = _critic_key(saved)
    tree = {path_of((key,)): tensor for key, tensor in saved["Policy"].items()}
    tree |= {path_of(("critic", key)): tensor for key, tensor in saved.get(critic, {}).items()}
    count = _sensor_count(saved["Policy"])
    sizes = _known_sizes(
        checkpoint.extras.behavior_files[name] if name else checkpoint.path, saved, request, count
    )
    reading = parts.reading("ml-agents", checkpoint, tree, request, partial(_build, count, sizes))
    training_only = [
        path_of((owner, key))
        for owner, held in saved.items()
        if owner not in ("Policy", critic) and isinstance(held, dict)
        for key, tensor in held.items()
        if isinstance(tensor, Tensor)
    ]
    return replace(reading, weights=replace(reading.weights, outside=tuple(training_only)))


def surround(checkpoint: Checkpoint, request: Request, bare: Reading) -> Reading:
    steps = outside.saved_statistics(checkpoint, rf"Policy/{ENCODER}/.*/normalizer/running_mean$")
    return outside.doubted(bare, request, steps)


def _behaviors(checkpoint: Checkpoint) -> Mapping[str, Data]:
    """What each behavior saved. A lone file does not know its behavior's name."""
    return dict(checkpoint.tree) if checkpoint.format == mlagents_run.FORMAT else {"": checkpoint.tree}


def _is_trainers(saved: Data) -> bool:
    policy = dig(saved, "Policy")
    return isinstance(policy, dict) and {"version_number", "memory_size_vector"} <= policy.keys()


def _critic_key(saved: Data) -> str | None:
    """Where a critic of the agent's own observations is. POCA's reads the whole team's."""
    if "Optimizer:adam" in saved or any(key.startswith("value_heads.") for key in saved["Policy"]):
        return None
    return next((key for key in ("Optimizer:critic", "Optimizer:value_network") if key in saved), None)


def _sensor_count(policy: Data) -> int | None:
    """A state_dict lists its modules, those without weights too."""
    modules = policy.attributes.get("_metadata", ()) if isinstance(policy, Table) else ()
    return sum(bool(re.fullmatch(r"network_body\.processors\.\d+", name)) for name in modules) or None


def _known_sizes(path: Path | None, saved: Data, request: Request, count: int | None) -> Sizes:
    """The sensors' shapes from --input, or else from a spec, or else from the trainer's own export."""
    shapes: dict[str, Shape] = {}
    if request.spec:
        shapes |= {name: declared.shape[1:] for name, declared in request.spec.declared().items()}
    elif path and not request.no_config and (exported := mlagents_run.trainers_export(path, saved)):
        from ...formats.containers import onnx_inputs

        shapes |= onnx_inputs.read(exported, producer="pytorch")
        if shapes:
            request.files.add(exported, "config")
    sizes = encoders.by_index(shapes, count)
    if request.examples_are_stated:
        sizes |= encoders.by_index({name: x.shape for name, x in request.examples.items()}, count)
    return sizes


def _build(count: int | None, sizes: Sizes, net: PolicyBuilder) -> NetworkAsRead:
    under = net.weights.under
    if not under(BODY):
        raise parts.unknown("layout of an ML-Agents release before", "0.28", net.weights.name)
    net.leave_out("a size that Unity reads from the model", *_DESCRIPTIONS)
    net.leave_out("a second name of the sensors' encoders", "network_body/processors")
    net.leave_out("exploration noise", _NOISE)
    net.leave_out("not needed for the extrinsic reward's value", "critic", "value_heads")
    sensors = encoders.find(net.weights, count, sizes)
    recorded = encoders.with_weights(net.weights)
    if count is None and not sizes and recorded and len(recorded) <= recorded[-1]:
        why = "the file no longer lists its modules"
        what, flags = f"that sensor {recorded[-1]} is the last", ("--input", "NAME=SHAPE")
        assume(net.choose, "sensors", what, why, "Give --input for each.", flags=flags)
    names = {sensor: f"obs_{sensor.index}" if len(sensors) > 1 else "obs" for sensor in sensors}

    def stored() -> None:
        inputs = {sensor: net.inputs[name] for sensor, name in names.items()}
        goal = network_body.goals(net, sensors)
        hidden = network_body.body(net, inputs, goal, root="")
        scores = [net.dense(hidden, head.path) for head in (*under(_MEAN), *under(_BRANCHES))]
        net.outputs["logits"] = views.concat(scores, 1)
        if shared := _value_head(net, "value_heads"):
            net.outputs["value"] = net.dense(hidden, shared)
        elif not (own := _value_head(net, "critic/value_heads")):
            net.missing["value"] = "it has no critic of the extrinsic reward that reads this agent alone"
        elif not _critic_has_same_statistics(net):
            net.missing["value"] = "its critic normalises observations with other statistics than its actor"
        else:
            net.outputs["value"] = net.dense(network_body.body(net, inputs, goal, root="critic"), own)

    logits = net.network({name: _observe(net, name, sensor) for sensor, name in names.items()}, stored)
    return net.whole(lambda: _act(net, logits))


def _observe(net: PolicyBuilder, name: str, sensor: Sensor) -> ir.Value:
    x = ir.Row(sensor.shape).input(name)
    meanings = {
        "vector": f"vector sensor {sensor.index}",
        "camera": f"camera {sensor.index}, channels first, as Unity gives it (pixels from 0 to 1)",
        "buffer": f"buffer sensor {sensor.index}: a row for each entity, filled up with rows of zeros",
    }
    meaning = sensor.stands_for or meanings[sensor.kind]
    net.observations.append(ir.Port(name, x, meaning, stands_for=sensor.stands_for))
    if sensor.stands_for:
        net.note("caller", "observation", f"give '{name}' {sensor.stands_for}")
    place = f"{sensor.path}/normalizer"
    if f"{place}/running_mean" not in net.weights.tensors:
        return x
    if net.request.no_normalizer:
        net.leave_out("left out by --normalizer none", place)
        return x
    mean, steps = (net.weights.tensor(f"{place}/{part}") for part in ("running_mean", "normalization_steps"))
    squares = net.spread(f"{place}/running_variance")  # despite its name, a sum of squares
    variance = derive(squares.shape, np.divide, squares, steps)
    return net.normalise(x, mean, parts.deviation(variance), 5.0, "the sensors' running statistics")


def _value_head(net: PolicyBuilder, owner: str) -> str | None:
    path = f"{owner}/value_heads/extrinsic"
    return path if path in net.weights.layers else None


def _critic_has_same_statistics(net: PolicyBuilder) -> bool:
    """Training updates the two copies together, so the critic can read what the actor has normalised."""
    tensors = net.weights.tensors
    names = [name for name in tensors if name.startswith(ENCODER) and "/normalizer/" in name]
    return all(
        f"critic/{name}" in tensors and np.array_equal(tensors[name].load(), tensors[f"critic/{name}"].load())
        for name in names
    )


def _act(net: PolicyBuilder, logits: ir.Value) -> None:
    """The logits are the means, then each branch's. With both, the action is a tuple of the two."""
    means = sum(head.tensor("weight").shape[0] for head in net.weights.under(_MEAN))
    branches = tuple(head.tensor("weight").shape[0] for head in net.weights.under(_BRANCHES))
    if logits.row != (means + sum(branches),):
        raise ShapeError(f"the head gives {logits.width} numbers but {means + sum(branches)} are needed")
    continuous, discrete = ("action_0", "action_1") if means and branches else ("action", "action")
    if means:
        space = Box(np.full(means, -1.0), np.full(means, 1.0))
        net.continuous(continuous, space, parts.columns(logits, 0, means), _squashing(net))
    if branches:
        net.discrete(discrete, Discrete(branches), parts.columns(logits, means, logits.width), means)


def _squashing(net: PolicyBuilder) -> Steps:
    if f"{_NOISE}/weight" not in net.weights.tensors:  # only SAC's noise depends on the observation
        third = parts.scaling("division by 3", 1 / 3)
        return Steps().clip(-3.0, 3.0, "clipping of the mean to +-3").then(third)
    text = "tanh of the mean, as in training (the trainer's own deterministic output lacks the tanh)"
    return Steps().tanh(text)


TRAINER = Trainer(matches, read, surround, policies)
