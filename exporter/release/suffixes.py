"""What takes the place of `.onnx` in the names of a model's side files."""

VECTORS = ".vectors.npz"
PROVENANCE = ".intoto.json"
SIGNATURE = ".sig"
