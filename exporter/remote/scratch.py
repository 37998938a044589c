"""The temporary folder for a command's downloads. That of a killed command is removed by the next."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..release import locks
from ..system import interrupts, urls

_PREFIX = "ckpt2onnx-storage-"


@contextmanager
def folder() -> Iterator[Path]:
    for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is another user's, or has just been removed
            # Its maker takes the lock before anything else, so it cannot be about to.
            names = {path.name for path in other.iterdir()}
            if locks.NAME in names and names.intersection(urls.SCHEMES) and not other.is_symlink():
                locks.remove_if_abandoned(other)
    cleanup = ExitStack()
    try:
        with interrupts.held():
            root = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
            cleanup.callback(shutil.rmtree, root, ignore_errors=True)
            cleanup.enter_context(locks.locked(root))
            (root / urls.SCHEMES[0]).mkdir()
        yield root
    finally:
        with interrupts.held():
            cleanup.close()
