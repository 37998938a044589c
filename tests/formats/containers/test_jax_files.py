import json
import pickle
import shutil

import flax
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import safetensors.numpy
from flax.training.train_state import TrainState

from tests.flax_models import Mlp, initialised, saved
from tests.support import assert_close, rows

X = rows(7, 5)
MODULE = Mlp((8, 8, 3))
VARIABLES = initialised(MODULE, X)
ANSWER = MODULE.apply(VARIABLES, X)


def train_state():
    return TrainState.create(apply_fn=MODULE.apply, params=VARIABLES, tx=optax.adam(1e-3))


@pytest.mark.parametrize(
    "handler",
    [
        {},
        {"use_ocdbt": True},
        {"use_ocdbt": False},
        {"use_zarr3": True},
        {"use_ocdbt": False, "use_zarr3": True},
    ],
)
@pytest.mark.parametrize("tree", [lambda: VARIABLES, train_state])
def test_orbax_layouts(handler, tree, home, export):
    assert_close(export(saved(tree(), home, **handler))(X), ANSWER)


def test_dense_10_comes_after_dense_2(home, export):
    module = Mlp((5,) * 12)
    variables = initialised(module, X)
    assert_close(export(saved(variables, home))(X), module.apply(variables, X))


def test_sharded_bfloat16_arrays(home, export):
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ["x"])
    split = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    half = jax.tree.map(lambda x: jax.numpy.asarray(x, "bfloat16"), VARIABLES)
    placed = jax.tree.map(lambda x: jax.device_put(x, split) if len(x) == 8 else x, half)
    assert_close(export(saved(placed, home))(X), MODULE.apply(half, X))


def test_v1_api(home, export):
    from orbax.checkpoint import v1

    (v1.save if hasattr(v1, "save") else v1.save_pytree)(home / "ckpt", VARIABLES)
    assert_close(export(home / "ckpt")(X), ANSWER)


@pytest.fixture
def run(home):
    with ocp.CheckpointManager(home / "steps") as manager:
        for step in (2, 10):
            state = ocp.args.StandardSave(initialised(MODULE, X, seed=step))
            manager.save(
                step, args=ocp.args.Composite(state=state, config=ocp.args.JsonSave({"activation": "relu"}))
            )
    return home / "steps"


def test_manager_root_gives_the_latest_finished_step(run, export, refused):
    shutil.copytree(run / "2", run / "30.orbax-checkpoint-tmp")
    latest = export(run)
    assert latest.manifest["source"]["step"] == 10
    assert_close(latest(X), MODULE.apply(initialised(MODULE, X, seed=10), X))
    assert_close(export(run, step=2)(X), MODULE.apply(initialised(MODULE, X, seed=2), X))
    refused(run, "no finished step 30", "'2' and '10'", step=30)
    refused(run / "30.orbax-checkpoint-tmp", "unfinished")


def test_step_without_a_commit_time_is_unfinished(run, export):
    record = run / "10" / "_CHECKPOINT_METADATA"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"commit_timestamp_nsecs": None}))
    assert export(run).manifest["source"]["step"] == 2


def test_lost_chunk_is_never_read_as_zeros(home, refused):
    path = saved(VARIABLES, home, use_ocdbt=False)
    (path / "params.Dense_1.kernel" / "0.0").unlink()
    refused(path, "Dense_1.kernel", "missing")


@pytest.mark.parametrize("is_zarr3", [True, False])
def test_an_absent_chunk_is_zeros_only_where_orbax_left_zeros_out(is_zarr3, home, export, refused):
    path = home / "zeros"
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=False, use_zarr3=is_zarr3)).save(path, VARIABLES)
    (path / "params.Dense_1.bias" / ("c/0" if is_zarr3 else "0")).unlink()
    refused(path, "Dense_1.bias", "missing")
    metadata = json.loads((path / "_METADATA").read_text())
    del metadata["store_array_data_equal_to_fill_value"]  # as an older Orbax wrote it
    (path / "_METADATA").write_text(json.dumps(metadata))
    if is_zarr3:
        restored = ocp.PyTreeCheckpointer().restore(path)
        assert not restored["params"]["Dense_1"]["bias"].any()
        assert export(path).sha256 == export(saved(restored, home)).sha256
    else:
        refused(path, "Dense_1.bias", "missing")


def test_a_partial_save_is_no_step(home, export, refused):
    from orbax.checkpoint import v1

    (home / "run").mkdir()
    ocp.PyTreeCheckpointer().save(home / "run/10", VARIABLES)
    v1.partial.save(home / "run/20", VARIABLES)
    [partial] = (home / "run").glob("20*")
    assert export(home / "run").manifest["source"]["step"] == 10
    refused(partial, "interrupted or is still running")


def test_lost_ocdbt_data_is_refused(home, refused):
    path = saved(initialised(Mlp((200, 3)), X), home)  # small arrays would be kept in the index
    shutil.rmtree(path / "ocdbt.process_0" / "d")
    refused(path, "missing or damaged")


def test_lost_optimiser_chunks_do_not_matter(home, export):
    path = saved(train_state(), home, use_ocdbt=False)
    for chunk in path.glob("opt_state*/0*"):
        chunk.unlink()
    assert_close(export(path)(X), ANSWER)


def flat(separator):
    return flax.traverse_util.flatten_dict(VARIABLES, sep=separator)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(flax.serialization.to_bytes(train_state())),
        lambda file: pickle.dump(VARIABLES, file),
        lambda file: pickle.dump(flax.core.freeze(jax.tree.map(jax.numpy.asarray, VARIABLES)), file),
        lambda file: pickle.dump((VARIABLES, optax.adam(1).init(VARIABLES)), file, protocol=5),
        lambda file: pickle.dump(jax.tree.map(np.asfortranarray, VARIABLES), file, protocol=2),
        lambda file: np.savez(file, **flat("/")),
        lambda file: np.savez_compressed(file, **flat(".")),
        lambda file: np.savez(file, **VARIABLES),
        lambda file: np.save(file, VARIABLES),
        lambda file: file.write(safetensors.numpy.save(flat(","))),
    ],
)
def test_single_file_containers(write, home, export):
    with (home / "params").open("wb") as file:
        write(file)
    assert_close(export(home / "params")(X), ANSWER)


def test_chunked_msgpack_arrays(home, export, monkeypatch):
    monkeypatch.setattr(flax.serialization, "MAX_CHUNK_SIZE", 64)
    (home / "params").write_bytes(flax.serialization.to_bytes(VARIABLES))
    assert_close(export(home / "params")(X), ANSWER)


def test_stacked_seeds_are_refused(home, refused):
    refused(saved(jax.tree.map(lambda x: np.stack([x, x]), VARIABLES), home), "leading axis", "seeds")
