"""jax2onnx on the Flax actor."""

import onnx
from flax.serialization import msgpack_restore
from flax_actor import Actor
from jax2onnx import to_onnx
from job import CHECKPOINT, OUTPUT, finish, rows

variables = msgpack_restore(CHECKPOINT.read_bytes())
onnx.save(to_onnx(lambda x: Actor(4).apply(variables, x), [("batch", 33)]), OUTPUT)
finish([rows(33)], Actor(4).apply(variables, rows(33)))
