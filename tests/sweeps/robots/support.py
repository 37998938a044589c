"""Random settings and weights, and the comparison with a library's answers."""

import random

import numpy as np
import pytest
import torch
import yaml

import exporter
from tests.support import assert_close, rows

STEPS, BATCH = 3, 5


def sweep(choices, mixes):
    """Parametrises `settings`: the defaults, each other value alone, then seeded mixes of all of them.

    `choices` gives each setting's values, the default first.
    """
    defaults = {key: values[0] for key, values in choices.items()}
    runs = [pytest.param(defaults, id="defaults")]
    for key, values in choices.items():
        runs += [pytest.param(defaults | {key: value}, id=f"{key}={value}") for value in values[1:]]
    for seed in range(mixes):
        pick = random.Random(seed).choice
        runs.append(pytest.param({key: pick(values) for key, values in choices.items()}, id=f"mix-{seed}"))
    return pytest.mark.parametrize("settings", runs)


@torch.no_grad()
def scramble(*modules):
    """Moves every weight and statistic off its initial value, so that none can be left out unnoticed."""
    generator = torch.Generator().manual_seed(0)
    for module in modules:
        for name, tensor in module.state_dict().items():
            leaf = name.rpartition(".")[2]
            if not tensor.is_floating_point() or "count" in leaf or leaf.startswith(("range_", "pos_")):
                continue
            noise = torch.randn(tensor.shape, generator=generator)
            if "var" in leaf or leaf in ("_std", "std", "std_param"):
                tensor.copy_(0.3 + 3 * noise.abs())
            elif tensor.ndim > 1 and "mean" not in leaf:
                tensor.copy_(1.2 * noise / tensor[0].numel() ** 0.5)
            else:
                tensor.copy_(0.5 * noise + (leaf == "weight"))


def observations(*shape, seed=0):
    """[time, batch, ...], with one row so large that it reaches the normalisers' clips."""
    x = rows(STEPS, BATCH, *shape, seed=seed, scale=2)
    x[:, 0] *= 6
    return x


@torch.no_grad()
def play(step, feeds):
    """A library's answers, from a function that takes one step's tensors and gives a dict of results."""
    history = [step({name: torch.tensor(x[t]) for name, x in feeds.items()}) for t in range(STEPS)]
    return {name: np.stack([np.asarray(results[name]) for results in history]) for name in history[0]}


def write_yaml(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(settings, sort_keys=False))


def check(export, checkpoint, feeds, answers, **options):
    """The export gives the library's answers, and its written spec gives the same model."""
    outputs = ",".join(answers)
    model = export(checkpoint, outputs=outputs, **options)
    assert {name for name in model.inputs if not name.startswith("state_in")} == set(feeds)
    results = model.step(feeds)
    for name, wanted in answers.items():
        assert results[name].dtype == wanted.dtype
        assert_close(results[name], wanted, atol=1e-4)
    if "spec" not in options:
        written = model.path.with_name("spec.yaml")
        reading = {name: value for name, value in options.items() if name not in ("guess", "actions")}
        exporter.inspect(checkpoint, write_spec=written, **reading)
        assert export(checkpoint, outputs=outputs, spec=written, **options).sha256 == model.sha256
    return model
