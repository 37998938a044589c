"""Keras's own export, which goes through tf2onnx."""

import os

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
from job import CHECKPOINT, INPUTS, OUTPUT, finish

model = keras.saving.load_model(CHECKPOINT, compile=False)
expected = model(INPUTS)
model.export(str(OUTPUT), format="onnx")
finish(expected)
