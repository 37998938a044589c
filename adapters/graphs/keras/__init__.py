"""The graph in a Keras model's config.

`model.py` follows it call by call, `dispatch.py` runs one call, and `call.py` says what a layer's function is
given. The tables are in `layers.py`, `operations.py` (keras.ops) and `tensorflow.py` (the functions in a
Keras 2 graph).
"""
