"""Zip archives, whose stored members are read in place."""

import struct
import zipfile
import zlib

from msgspec.structs import replace

from .. import limits
from ..errors import RefusedError
from .blob import Blob
from .checkpoint import is_safe_name

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_CHUNK = 1 << 20


class Archive:
    """The members of a zip, by name."""

    def __init__(self, blob: Blob) -> None:
        self.name = blob.name
        self._blob = blob
        self._verified: set[str] = set()
        try:
            with zipfile.ZipFile(blob.open()) as archive:
                members = archive.infolist()
        except zipfile.BadZipFile as error:
            raise RefusedError(
                f"{blob.name} begins as a zip but has no readable directory, so it is truncated or damaged. "
                "Copy or download it again."
            ) from error
        limits.ENTRIES.check(len(members), blob.name)
        limits.check_expansion(sum(member.file_size for member in members), blob.size, blob.name)
        self._members = {member.filename: member for member in members}
        for name in self._members:
            if not is_safe_name(name):
                raise RefusedError(
                    f"{blob.name} has a member '{name}' whose name leads outside the archive. No framework "
                    "writes that; get the checkpoint from a source that you trust."
                )

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def names(self) -> list[str]:
        return list(self._members)

    def size(self, name: str) -> int:
        return self._members[name].file_size

    def member(self, name: str) -> Blob:
        """A member's bytes, checked against its CRC."""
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
        if magic != b"PK\3\4" or blob.size != member.file_size or not self._crc_holds(member, blob):
            raise RefusedError(
                f"{label} is corrupt: it does not match its checksum. Copy or download it again."
            )
        return replace(blob, name=label)

    def _crc_holds(self, member: zipfile.ZipInfo, blob: Blob) -> bool:
        # torch can be told not to compute CRCs, and then writes zeros.
        if member.CRC == 0 or member.filename in self._verified:
            return True
        crc = 0
        for start in range(0, blob.size, _CHUNK):
            crc = zlib.crc32(blob.part(start, min(_CHUNK, blob.size - start)).read(), crc)
        if crc == member.CRC:
            self._verified.add(member.filename)
        return crc == member.CRC
