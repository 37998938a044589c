"""One bucket, through obstore."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct
from obstore.store import ObjectStore

from ..adapters import errors, limits
from ..system.urls import Url
from . import clients, failures, transfers

if TYPE_CHECKING:
    from obstore import ObjectMeta

Reply = TypeVar("Reply")

PIECE = 8 << 20  # one request's worth
_PAGE = 1000
_KEYS = limits.Limit("objects", limits.ENTRIES.most, "Name a folder that holds the checkpoint alone.")


class Stored(Struct, frozen=True):
    """One version of an object."""

    key: str
    size: int
    tag: str | None
    modified: datetime


def _stored(found: "ObjectMeta") -> Stored:
    # Azure lists an ETag bare, and quotes it elsewhere.
    tag = found["e_tag"] and found["e_tag"].removeprefix("W/").strip('"')
    return Stored(found["path"], found["size"], tag, found["last_modified"])


class Bucket:
    """Credentials, the region and the endpoint come from the environment, as obstore reads it."""

    def __init__(self, scheme: str, name: str) -> None:
        self._scheme, self._name = scheme, name
        self._seconds = clients.retry_seconds()
        self._is_new = True

    @cached_property
    def _reader(self) -> ObjectStore:
        return clients.connect(self._scheme, self._name, self._seconds, is_for_writing=False)

    @cached_property
    def _writer(self) -> ObjectStore:
        return clients.connect(self._scheme, self._name, self._seconds, is_for_writing=True)

    def url(self, key: str) -> Url:
        return Url(self._scheme, self._name, key)

    def head(self, key: str) -> Stored:
        return _stored(self._ask("read", key, lambda client: client.head(key)))

    def children(self, key: str) -> tuple[list[Stored], list[str]]:
        """The objects directly in a folder, and the keys of its folders."""
        listed = self._ask("list", key, lambda client: client.list_with_delimiter(key or None))
        objects = [_stored(each) for each in listed["objects"]]
        return [each for each in objects if each.key != key], list(listed["common_prefixes"])

    def plain_children(self, key: str) -> tuple[list[Stored], list[str]]:
        """The `children` whose names sort after "0", as `a//b` and `a/./b` do not."""
        prefix = f"{key}/" if key else ""

        def request(client: ObjectStore) -> tuple[list[Stored], list[str]]:
            objects, folders, offset = [], set(), f"{prefix}0"
            while page := next(iter(client.list(key or None, offset=offset, chunk_size=_PAGE)), None):
                for each in map(_stored, page):
                    name, slash, _ = each.key.removeprefix(prefix).partition("/")
                    if slash:
                        folders.add(prefix + name)
                    else:
                        objects.append(each)
                    offset = f"{prefix}{name}/\U0010ffff" if slash else each.key  # past a whole folder
                _KEYS.check(len(objects) + len(folders), str(self.url(key)))
                if len(page) < _PAGE:
                    break
            return objects, sorted(folders)

        return self._ask("list", key, request)

    def below(self, key: str) -> list[Stored]:
        """The objects in a folder, at any depth."""

        def request(client: ObjectStore) -> list[Stored]:
            objects: list[Stored] = []
            for page in client.list(key or None):
                objects += [_stored(each) for each in page]
                _KEYS.check(len(objects), str(self.url(key)))
            return objects

        return [each for each in self._ask("list", key, request) if each.key != key]

    def download(self, stored: Stored, path: Path, advance: Callable[[int], None]) -> None:
        """Every piece must be of the version that was listed."""
        with path.open("wb") as file:
            for start in range(0, stored.size, PIECE):
                piece = self._piece(stored, start, min(start + PIECE, stored.size))
                file.write(piece)
                advance(len(piece))

    def _piece(self, stored: Stored, start: int, stop: int) -> memoryview:
        def request(client: ObjectStore) -> tuple[Stored, memoryview]:
            condition = f'"{stored.tag}"' if stored.tag else "*"
            reply = client.get(stored.key, options={"range": (start, stop), "if_match": condition})
            return _stored(reply.meta), memoryview(reply.bytes())

        try:
            found, piece = self._ask("read", stored.key, request)
        except failures.MissingError:
            raise failures.changed(self.url(stored.key)) from None
        if (found.size, found.tag) != (stored.size, stored.tag):  # not every store honours the condition
            raise failures.changed(self.url(stored.key))
        return piece

    def upload(self, path: Path, key: str, advance: Callable[[int], None]) -> None:
        """The object appears whole, or not at all."""

        def pieces() -> Iterator[bytes]:
            with path.open("rb") as file:
                while piece := file.read(PIECE):
                    yield piece
                    advance(len(piece))

        def request(client: ObjectStore) -> None:
            content = pieces() if path.stat().st_size > PIECE else b"".join(pieces())
            client.put(key, content, chunk_size=PIECE, max_concurrency=4)

        self._ask("write", key, request)

    def delete(self, stored: Stored) -> None:
        """An object that can be overwritten but not deleted is emptied, which counts as gone."""
        try:
            with suppress(failures.MissingError):
                self._ask("delete", stored.key, lambda client: client.delete(stored.key))
        except errors.RefusedError:
            if stored.size:
                self._ask("write", stored.key, lambda client: client.put(stored.key, b""))

    def _ask(self, verb: str, key: str, request: Callable[[ObjectStore], Reply]) -> Reply:
        try:
            return transfers.interruptibly(lambda: self._send(request, verb == "write"))
        except failures.KINDS as error:
            raise failures.refusal(verb, self.url(key), error) from None

    def _send(self, request: Callable[[ObjectStore], Reply], is_writing: bool) -> Reply:
        if self._is_new:  # missing credentials or a wrong endpoint should not take a minute to report
            hasty = clients.connect(
                self._scheme, self._name, min(self._seconds, 1), is_for_writing=is_writing
            )
            self._is_new = False
            try:
                return request(hasty)
            except failures.KINDS as error:
                if not failures.may_pass(error):
                    self._is_new = not isinstance(error, FileNotFoundError)
                    raise
        return request(self._writer if is_writing else self._reader)
