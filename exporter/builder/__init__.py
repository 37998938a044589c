"""The IR to raw ONNX. `model.py` is the way in."""
