"""TorchRL's actors, live and through --model, and TensorDicts as inputs."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.data import Bounded, Categorical
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import (
    MLP,
    GRUModule,
    MaskedCategorical,
    OneHotCategorical,
    ProbabilisticActor,
    QValueActor,
    TanhNormal,
)

from tests.support import assert_close, rows
from tests.torch_models import Custom, lively, saved

X = rows(7, 5, scale=2)


def evaluated(actor, entries):
    with set_exploration_type(ExplorationType.DETERMINISTIC), torch.no_grad():
        return actor(TensorDict({key: torch.as_tensor(x) for key, x in entries.items()}, [len(X)]))


def body(width):
    return lively(MLP(5, width, num_cells=[8], activation_class=nn.ELU))


def gaussian():
    net = nn.Sequential(body(4), NormalParamExtractor())
    return ProbabilisticActor(
        TensorDictModule(net, in_keys=["observation"], out_keys=["loc", "scale"]),
        in_keys=["loc", "scale"],
        spec=Bounded(-2.0, 3.0, (2,)),
        distribution_class=TanhNormal,
        distribution_kwargs={"low": -2.0, "high": 3.0},
        default_interaction_type=ExplorationType.RANDOM,
        return_log_prob=True,
    )


def categorical(kind=torch.distributions.Categorical):
    logits = TensorDictModule(body(3), in_keys=["observation"], out_keys=["logits"])
    return ProbabilisticActor(logits, in_keys=["logits"], distribution_class=kind, return_log_prob=True)


def q_values():
    return QValueActor(body(3), in_keys=["observation"], spec=Categorical(3))


@pytest.mark.parametrize("make", [gaussian, categorical, lambda: categorical(OneHotCategorical), q_values])
def test_an_actor_gives_its_deterministic_action(make, home, export):
    actor = make()
    model = export(actor)
    assert list(model.outputs) == ["action"]
    assert_close(model(X), evaluated(actor, {"observation": X})["action"])
    assert export(saved(actor, home), model=make).sha256 == model.sha256


def test_outputs_go_by_out_keys(export):
    actor = gaussian()
    wanted = evaluated(actor, {"observation": X})
    for name, got in export(actor, outputs="loc,scale,action").run(X).items():
        assert_close(got, wanted[name])
    assert_close(export(actor, actions="continuous")(X), wanted["action"])


def test_nested_keys_and_a_rollout_as_the_example(export):
    logits = TensorDictModule(body(3), in_keys=[("agent", "observation")], out_keys=["logits"])
    actor = ProbabilisticActor(logits, in_keys=["logits", "mask"], distribution_class=MaskedCategorical)
    mask = (rows(7, 3, seed=1) > 0) | (rows(7, 3) == rows(7, 3).max(1, keepdims=True))
    data = evaluated(actor, {("agent", "observation"): X, "mask": mask})
    model = export(actor, example_inputs=data)
    assert_close(model({"agent_observation": X, "mask": mask}), data["action"])


def test_a_recurrent_actor(export):
    memory = GRUModule(input_size=5, hidden_size=5, in_key="observation", out_key="features")
    actor = lively(TensorDictSequential(memory, TensorDictModule(body(2), ["features"], ["action"])))
    steps, state = rows(4, 7, 5), torch.zeros(7, 1, 5)
    is_init = torch.zeros(4, 7, 1, dtype=torch.bool)
    is_init[2, :3] = True
    model = export(actor, input=["observation=5", "recurrent_state=1,5", "is_init=1:bool"])
    got = model.step({"observation": steps, "is_init": is_init.numpy()})["action"]
    for t, x in enumerate(steps):
        data = evaluated(actor, {"observation": x, "recurrent_state": state, "is_init": is_init[t]})
        state = data["next", "recurrent_state"]
        assert_close(got[t], data["action"])


def test_a_plain_module_that_takes_a_tensordict(export, refused):
    def forward(m, obs):
        return m.fc(torch.cat([obs["policy"], obs["goal", "place"]], 1)).view(*obs.batch_size, 2, 2)

    module, x = Custom(forward, fc=nn.Linear(5, 4)), torch.tensor(X)
    data = TensorDict({"policy": x[:, :3], "goal": {"place": x[:, 3:]}}, [7])
    for examples in (data, (data,)):
        assert_close(
            export(module, example_inputs=examples)({"policy": X[:, :3], "place": X[:, 3:]}), module(data)
        )
    refused(module.state_dict(), "example_inputs= takes arrays", example_inputs=(data,))


def test_an_ensemble_whose_weights_are_a_tensordict(export):
    from tensordict import from_modules

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor = body(2)
            self.critics = from_modules(body(1), body(1), as_module=True)

        def forward(self, obs):
            return self.actor(obs).tanh()

    module = Model()
    assert_close(export(module)(X), module(torch.tensor(X)))


def test_a_forward_that_takes_a_tensordict_needs_only_its_keys(export):
    module = Custom(lambda m, obs: m.fc(obs.select("policy")["policy"]), fc=torch.nn.Linear(4, 2))
    x = rows(3, 4)
    assert_close(export(module, input="policy=4")(x), module.fc(torch.tensor(x)))
