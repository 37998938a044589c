"""What the sweeps of Stable-Baselines3, RLlib, SBX and Brax have in common."""

import random

import exporter


def combinations(count, **settings):
    """Seeded choices of one value for each setting, in which every value comes up at least once."""
    generator = random.Random(0)
    columns = {}
    for name, values in settings.items():
        assert len(values) <= count, f"{name} has more values than there are combinations"
        columns[name] = [values[index % len(values)] for index in range(count)]
        generator.shuffle(columns[name])
    return [{name: column[index] for name, column in columns.items()} for index in range(count)]


def assert_spec_replays(source, exported, folder, export, **options):
    """The spec that `inspect` writes gives the same model, with its normaliser and action mapping."""
    exporter.inspect(source, write_spec=folder / "written.yaml")
    assert export(source, spec=folder / "written.yaml", **options).sha256 == exported.sha256
