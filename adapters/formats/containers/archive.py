"""Zip archives, whose stored members are read in place."""

import struct
import zipfile
import zlib
from collections.abc import Iterable

from msgspec.structs import replace

from ... import limits
from ...errors import RefusedError
from ...files import folders, is_safe_name
from ...ir.tensor import Array
from .blob import Blob

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_CHUNK = 1 << 20
_LONGEST_END = (1 << 16) + 128  # the end records, with the longest comment


class Archive:
    """The members of a zip, by name."""

    def __init__(self, blob: Blob) -> None:
        self.name = blob.name
        self._blob = blob
        self._verified: set[str] = set()
        try:
            with zipfile.ZipFile(blob.open()) as archive:
                members = archive.infolist()
        except (zipfile.BadZipFile, UnicodeDecodeError, NotImplementedError) as error:
            raise self._damaged("has no readable directory") from error
        limits.ENTRIES.check(len(members), blob.name)
        self._check_directory(members)
        limits.check_expansion(sum(member.file_size for member in members), blob.size, blob.name)
        self._members = {member.filename: member for member in members}
        for name in self._members:
            if not is_safe_name(name):
                raise RefusedError(
                    f"{blob.name} has a member '{name}' whose name leads outside the archive. No framework "
                    "writes that; get the checkpoint from a source that you trust."
                )
        for name in list(filter(folders.is_clutter, self._members)):
            # JAX's name for a private attribute, such as `._scale`, may be the key of an array in an .npz.
            if not (name.endswith(".npy") and self.member(name).head(6) == b"\x93NUMPY"):
                del self._members[name]

    def _check_directory(self, members: list[zipfile.ZipInfo]) -> None:
        """zipfile takes the last directory that it finds, and as many entries as it can parse there."""
        # In a zip that was cut short, the last directory may be that of a zip stored inside it.
        if min((member.header_offset for member in members), default=-1) != 0:
            raise self._damaged("its directory is missing")
        if len(members) != (declared := self._declared_count()):
            raise self._damaged(f"its directory lists {len(members)} of its {declared} members")
        with self._blob.open() as file:
            for member in members:
                file.seek(member.header_offset)
                header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
                name = file.read(_LOCAL_HEADER.unpack(header)[1])
                if _ascii_part(name) != _ascii_part(member.orig_filename.encode()):
                    raise self._damaged(f"its directory misplaces '{member.filename}'")

    def _declared_count(self) -> int:
        size = min(self._blob.size, _LONGEST_END)
        tail = self._blob.part(self._blob.size - size, size).read()
        end = tail.rfind(b"PK\5\6", 0, size - 18)
        count = int.from_bytes(tail[end + 10 : end + 12], "little")
        zip64_end = tail.rfind(b"PK\6\6", 0, end)
        if count == 0xFFFF and zip64_end >= 0:
            return int.from_bytes(tail[zip64_end + 32 : zip64_end + 40], "little")
        return count

    def _damaged(self, sign: str) -> RefusedError:
        return RefusedError(
            f"{self.name} begins as a zip but {sign}, so it is truncated or damaged. "
            "Copy or download it again."
        )

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def names(self) -> list[str]:
        return list(self._members)

    def size(self, name: str) -> int:
        return self._members[name].file_size

    def member(self, name: str) -> Blob:
        """A member's bytes, checked against its CRC."""
        blob = self._unchecked(name)
        parts = (blob.part(start, min(_CHUNK, blob.size - start)) for start in range(0, blob.size, _CHUNK))
        self._check(name, (part.read() for part in parts))
        return blob

    def array(self, name: str, start: int, size: int) -> Array:
        """Some of a member's bytes. If that is all of them, the one read also serves its CRC."""
        if size != self.size(name):
            return self.member(name).part(start, size).array()
        whole = self._unchecked(name).part(start, size).array()
        self._check(name, [whole.data])
        return whole

    def _unchecked(self, name: str) -> Blob:
        member = self._members[name]
        label = f"{name} in {self.name}"
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise RefusedError(f"{label} is compressed with something other than deflate. Zip it again.")
        header = self._blob.part(member.header_offset, _LOCAL_HEADER.size).read()
        magic, name_size, extra_size = _LOCAL_HEADER.unpack(header)
        blob = self._blob.part(
            member.header_offset + len(header) + name_size + extra_size, member.compress_size
        )
        if member.compress_type == zipfile.ZIP_DEFLATED:
            blob = Blob.of(label, zlib.decompressobj(-15).decompress(blob.read(), member.file_size + 1))
        if magic != b"PK\3\4" or blob.size != member.file_size:
            raise self._corrupt(name)
        return replace(blob, name=label)

    def _check(self, name: str, parts: Iterable[bytes | memoryview]) -> None:
        # torch can be told not to compute CRCs, and then writes zeros.
        if self._members[name].CRC == 0 or name in self._verified:
            return
        crc = 0
        for part in parts:
            crc = zlib.crc32(part, crc)
        if crc != self._members[name].CRC:
            raise self._corrupt(name)
        self._verified.add(name)

    def _corrupt(self, name: str) -> RefusedError:
        return RefusedError(
            f"{name} in {self.name} is corrupt: it does not match its checksum. Copy or download it again."
        )


def _ascii_part(name: bytes) -> bytes:
    """What two spellings of a member's name share, whatever their encodings and separators."""
    return name.decode("ascii", "ignore").replace("\\", "/").encode()
