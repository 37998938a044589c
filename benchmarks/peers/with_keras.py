"""Keras's own export, which goes through tf2onnx."""

import os

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
from job import CHECKPOINT, OUTPUT, finish, rows

model = keras.saving.load_model(CHECKPOINT, compile=False)
x = rows(model.input_shape[1])
expected = model(x)
model.export(str(OUTPUT), format="onnx")
finish([x], expected)
