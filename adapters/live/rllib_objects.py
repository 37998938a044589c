"""Live RLlib policies, modules and algorithms."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from .. import ir
from ..errors import RefusedError, listing
from ..formats.containers import rllib_folder
from ..formats.containers.blob import Blob
from ..formats.containers.checkpoint import Checkpoint
from ..formats.containers.unpickle import unpickle
from ..ir import evaluate
from ..ir.tensor import Array
from ..reading import Reference
from .blame import blamed_on
from .kinds import Captured, Live, is_a
from .torch_objects import evaluation_copy, from_numpy, modes_kept
from .trees import to_numpy


def capture(source: Live, kind: str) -> Captured:
    from ray import cloudpickle

    name = f"the {type(source).__name__}"
    if kind == "rllib_policy":
        state = unpickle(Blob.of(name, cloudpickle.dumps(source.get_state())))
        checkpoint = Checkpoint(name, "rllib (old stack)", {"default_policy": state})
    else:
        with tempfile.TemporaryDirectory() as folder:
            (source.save_checkpoint if kind == "rllib_algorithm" else source.save_to_path)(folder)
            checkpoint = replace(rllib_folder.read(Path(folder)), name=name)

    def reference(policy: str | None) -> Reference:
        return partial(_logits, policy_of(source, policy or next(iter(checkpoint.tree))), name)

    return Captured(checkpoint, reference)


def is_new_stack(algorithm: Live) -> bool:
    return bool(algorithm.config.enable_rl_module_and_learner)


def policy_of(source: Live, policy: str) -> Live:
    if is_a(source, "ray", "Algorithm"):
        return source.get_module(policy) if is_new_stack(source) else source.get_policy(policy)
    return source[policy] if is_a(source, "ray", "MultiRLModule") else source


def lone_policy(algorithm: Live, policy: str | None) -> str:
    ids = list(algorithm.config.policies)
    if policy not in ids and len(ids) > 1:
        raise RefusedError(f"the algorithm has the policies {listing(ids)}. Choose one with policy=.")
    return str(policy if policy in ids else ids[0])


def _logits(policy: Live, name: str, network: ir.Network, feeds: dict[str, Array]) -> dict[str, Array]:
    """A policy takes observations after the connectors, so our own reading of those stands in for them."""
    steps = range(len(next(iter(feeds.values()))))
    wanted = [network.policy.bare_input or network.inputs[0].value]
    seen = [
        evaluate.compute(wanted, {port.value: feeds[port.name][t] for port in network.inputs})[0]
        for t in steps
    ]
    with blamed_on(f"the forward of {name}", "Save it and export the checkpoint."):
        run = _old_stack if is_a(policy, "ray", "Policy") else _new_stack
        return {"logits": run(policy, np.asarray(seen, np.float32))}


def _old_stack(policy: Live, observations: Array) -> Array:
    rows, timestep = observations.shape[1], policy.global_timestep
    state = [np.stack([to_numpy(piece)] * rows) for piece in policy.get_initial_state()]
    logits = []
    try:
        with modes_kept(getattr(policy.model, "modules", list)()):
            for now in observations:
                _, state, extra = policy.compute_actions(now, state or None, explore=False)
                logits.append(extra["action_dist_inputs"])
    finally:
        policy.global_timestep = timestep
    return np.stack(logits)


def _new_stack(module: Live, observations: Array) -> Array:
    import torch

    module = evaluation_copy(module)

    def batched(state: Live) -> Live:
        if isinstance(state, dict):
            return {key: batched(piece) for key, piece in state.items()}
        return from_numpy(np.stack([to_numpy(state)] * observations.shape[1]))

    is_stateful = module.is_stateful()
    batch = {"obs": from_numpy(observations.swapaxes(0, 1) if is_stateful else observations[0])}
    if is_stateful:
        batch["state_in"] = batched(module.get_initial_state())
    with torch.no_grad():
        is_dqn = hasattr(module, "uses_dueling")
        logits = (
            module.compute_q_values(batch)["qf_preds"]
            if is_dqn
            else module.forward_inference(batch)["action_dist_inputs"]
        )
    return to_numpy(logits).swapaxes(0, 1) if is_stateful else to_numpy(logits)[None]
