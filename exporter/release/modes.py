"""Exporting again lets nobody read what they could not read before."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def inherit(new: Path, target: Path, relatives: Sequence[Path] = ()) -> None:
    """Give `new` the mode and group of the `target` that it will replace.

    If there is none, it is no more public than any of its `relatives`.
    """
    earlier = [path.stat() for path in ([target] if target.exists() else relatives) if path.exists()]
    if not earlier:
        return
    mode = stat.S_IMODE(earlier[0].st_mode if target.exists() else new.stat().st_mode)
    for status in earlier:
        mode &= status.st_mode | stat.S_IRWXU
    if new.stat().st_gid != earlier[0].st_gid:
        try:
            os.chown(new, -1, earlier[0].st_gid)
        except OSError:  # it stays in another group, which may do no more than anyone could
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):  # some file systems have no modes
        new.chmod(mode)
