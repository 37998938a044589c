"""SHA256SUMS, the list of hashes that all the exports in a folder share."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ..adapters import errors
from ..system.hashing import Digest
from . import sizes

NAME = "SHA256SUMS"
_LINE = re.compile(r"\\?(?P<sha256>[0-9a-fA-F]{64}) [ *](?:\./)?(?P<name>.+)")
_TAGGED_LINE = re.compile(r"\\?SHA256 \((?:\./)?(?P<name>.+)\) = (?P<sha256>[0-9a-fA-F]{64})")


def renewed(folder: Path, written: Sequence[Digest], removed: Collection[str], force: bool) -> bytes:
    """The folder's list with our lines renewed. Comments and the lines of other files are kept."""
    comments, by_name = [], {}
    for number, line in enumerate(_lines(folder), 1):
        if match := _parsed(line):
            by_name[match["name"]] = f"{line}\n"
        elif line.startswith("#"):
            comments.append(f"{line}\n")
        elif line.strip() and not force:
            raise errors.RefusedError(
                f"line {number} of {folder / NAME} is not a sha256sum line. "
                "Correct it, move the file, or give --force to drop the line."
            )
    for name in (*removed, *_other_spellings(folder, by_name, [*removed, *(x.name for x in written)])):
        by_name.pop(_escaped(name), None)
    by_name |= {_escaped(file.name): file.line for file in written}
    text = "".join([*comments, *(by_name[name] for name in sorted(by_name))])
    return text.encode(errors="surrogateescape")


def _other_spellings(folder: Path, listed: Collection[str], names: Collection[str]) -> list[str]:
    """The listed names that mean one of these files, on a disk that ignores letter case."""
    own = {name.casefold(): folder / name for name in names}
    alike = {folder / name: own[name.casefold()] for name in listed if name.casefold() in own}
    return [a.name for a, b in alike.items() if a.exists() and b.exists() and a.samefile(b)]


def missing(folder: Path) -> list[str]:
    """The files that the list names, but that are gone."""
    return [name for name in _hashes(folder) if not os.path.lexists(folder / name)]


def outdated(folder: Path, written: Sequence[Digest], removed: Collection[str]) -> list[str]:
    """The files that the list names, but that now have another hash or are gone."""
    listed = _hashes(folder)
    changed = [file.name for file in written if listed.get(_escaped(file.name), file.sha256) != file.sha256]
    return changed + [name for name in removed if _escaped(name) in listed]


def listed_hashes(folder: Path, names: Collection[str]) -> dict[str, str]:
    """The hash that the list has for each of these files that it names."""
    listed = _hashes(folder)
    return {name: listed[_escaped(name)] for name in names if _escaped(name) in listed}


def covers(folder: Path, files: Sequence[Digest]) -> bool:
    listed = _hashes(folder)
    return all(listed.get(_escaped(file.name)) == file.sha256 for file in files)


def _hashes(folder: Path) -> dict[str, str]:
    matches = map(_parsed, _lines(folder))
    return {match["name"]: match["sha256"].lower() for match in matches if match}


def _parsed(line: str) -> re.Match[str] | None:
    return _LINE.fullmatch(line) or _TAGGED_LINE.fullmatch(line)


def _lines(folder: Path) -> list[str]:
    path = folder / NAME
    if not path.is_file():
        return []
    return re.split(r"\r\n?|\n", sizes.read(path).decode("utf-8-sig", "surrogateescape"))


def _escaped(name: str) -> str:
    """A name as it stands in a line."""
    return Digest(name, 0, "").line.partition("  ")[2].removesuffix("\n")
