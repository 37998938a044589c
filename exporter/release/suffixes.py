"""What takes the place of `.onnx` in the names of a model's side files."""

VECTORS = ".vectors.npz"
PROVENANCE = ".intoto.json"
SIGNATURE = ".sig"
# In object storage, the manifest of an export that is being replaced. It proves which files are ours.
EARLIER_MANIFEST = ".json.earlier"
