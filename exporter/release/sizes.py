"""How large the files round an export may be. Each is read whole, and may come from a stranger."""

from pathlib import Path

from ..adapters import limits

MANIFEST = limits.Limit(
    "bytes in a manifest", 256 << 20, "Give the .json file that was written beside the model."
)
VOUCHING = limits.Limit(
    "bytes in a signature, a provenance file or a list of checksums",
    64 << 20,
    "It is damaged, or something else under that name. Restore it, or move it out of the folder.",
)
KEY = limits.Limit("bytes in a key", 1 << 20, "Give a file that holds the key alone, in PEM form.")


def read(path: Path) -> bytes:
    """The bytes of a file that vouches for an export."""
    VOUCHING.check(path.stat().st_size, path.name)
    return path.read_bytes()
