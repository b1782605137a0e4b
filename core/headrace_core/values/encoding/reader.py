"""Decoding one value."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import msgpack
import msgspec

from headrace_core.errors import HeadraceError
from headrace_core.values.encoding.buffers import CUT_OUT, cut_out
from headrace_core.values.encoding.lone_bytes import LoadValue, LoneBytes
from headrace_core.values.encoding.registry import TypeRegistry
from headrace_core.values.encoding.shapes import Record, Shape
from headrace_core.values.encoding.standard import STANDARD
from headrace_core.values.introspection.class_names import imported_class
from headrace_core.values.libraries.formats import Unopened
from headrace_core.values.wire import INLINE_BYTES, RECORDS, Buffer, Kind, blob_digest, damaged, scanner, tag

Load = Callable[[str], bytes]
"""Gives the contents of the blob that has a digest."""

# msgpack allocates an array before it reads the items, trusting any count up to the length of the data.
# Above this length the counts are verified first, except in a blob, whose digest has shown it to be undamaged.
_TRUSTED_BYTES = 1024
# Each blob within a blob takes tens of kilobytes of the C stack.
_MAX_BLOB_DEPTH = 32
_BUFFER = int(Kind.BUFFER)


class _Tag:
    __slots__ = ("build", "code")

    def __init__(self, code: int, build: Callable[[Any], Any]) -> None:
        self.code = code
        self.build = build


class _Tagged(Exception):
    """The data is not plain."""


class _LoadFailed(Exception):
    """Carries the store's own error past the handler that calls everything else damage."""


_STANDARD_TAGS = {entry.number.to_bytes(): _Tag(0, entry.build) for entry in STANDARD}


def _stop(code: int, data: memoryview) -> None:
    raise _Tagged


class _Row(msgspec.Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    tag: msgspec.Raw
    fields: dict[Any, Any]


_plain = msgspec.msgpack.Decoder(ext_hook=_stop).decode
_plain_rows = msgspec.msgpack.Decoder(list[_Row], ext_hook=_stop).decode
_tag_of_row = msgspec.msgpack.Decoder(msgspec.msgpack.Ext).decode
_NOT_PLAIN = (_Tagged, ValueError, msgspec.DecodeError)
"""msgpack is asked next. It reads lone surrogates, and has the last word on what is damaged."""


def read(
    data: bytes, registry: TypeRegistry, lenient: bool, load: LoadValue | None, met: set[Shape] | None, depth: int = 0
) -> Any:
    try:
        data, buffers = cut_out(data) if len(data) > INLINE_BYTES else (data, None)
        if len(data) > _TRUSTED_BYTES and not depth:
            scanner(data).skip()
        # Plain data is built without a call into Python for each list. The first tag ends the attempt.
        try:
            return _plain(data)
        except _NOT_PLAIN:
            pass
        reader = _Reader(registry, lenient, load, met, depth)
        return (len(data) > _TRUSTED_BYTES and reader.rows(data)) or reader.read(data, buffers or [])
    except HeadraceError:
        raise
    except _LoadFailed as carrier:
        if depth:
            raise
        failure = carrier.args[0]
    except Exception as error:
        raise damaged(error) from error
    raise failure


class _Reader:
    __slots__ = ("_depth", "_lenient", "_load", "_met", "_registry")

    def __init__(
        self, registry: TypeRegistry, lenient: bool, load: LoadValue | None, met: set[Shape] | None, depth: int
    ) -> None:
        self._registry = registry
        self._lenient = lenient
        self._load = load
        self._met = met
        self._depth = depth

    def rows(self, data: bytes) -> list[Any] | None:
        """A shortcut for the commonest large value: a list of one class's records, whose fields are plain."""
        try:
            rows = _plain_rows(data)
            first = _tag_of_row(rows[0].tag)
        except _NOT_PLAIN:
            return None
        if first.code not in RECORDS or [row.tag for row in rows].count(rows[0].tag) != len(rows):
            return None
        kind, name, payloads = Kind(first.code), bytes(first.data), [row.fields for row in rows]
        build, shape = self._builder(kind, name), self._registry.find(kind, name.decode())
        return shape.build_all(payloads) if shape else list(map(build, payloads))

    def read(self, data: bytes, buffers: list[memoryview]) -> Any:
        # The hooks run for each tag and each array, and closures are quicker to call than methods.
        tags: dict[bytes, _Tag] = {}
        unused = 0

        def extension(code: int, name: bytes) -> Any:
            nonlocal unused
            if code == _BUFFER:
                return Buffer(name)
            found = (tags if code else _STANDARD_TAGS).get(name)
            if found is None or found.code != code:
                if code == Kind.BLOB:
                    return self._blob(blob_digest(name))
                if code == CUT_OUT:
                    return Buffer(buffers[int.from_bytes(name)])
                found = tags[name] = _Tag(code, self._builder(Kind(code), name))
            unused += 1
            return found

        def array(items: list[Any]) -> Any:
            nonlocal unused
            if unused and len(items) == 2 and type(items[0]) is _Tag:
                unused -= 1
                return items[0].build(items[1])
            return items

        value = msgpack.unpackb(
            data, ext_hook=extension, list_hook=array, strict_map_key=False, unicode_errors="surrogatepass"
        )
        if unused:
            raise damaged("a tag without a payload")
        return value

    def _builder(self, kind: Kind, data: bytes) -> Callable[[Any], Any]:
        if kind is Kind.STANDARD:
            raise damaged(f"the unknown tag {data.hex()}")
        name = data.decode()
        if kind is Kind.SECRET:
            # Even a reader that has none of the app's code must get a wrapper, or it would show the secret.
            from pydantic.types import Secret
        if (shape := self._registry.find(kind, name)) is not None:
            if self._met is not None:
                self._met.add(shape)
            return shape.build
        if not self._lenient:
            message = f"A stored value is a {name!r}, a class that this process doesn't know. {_fix(kind, name)}."
            raise HeadraceError("unknown_type", message, {"type": name})
        if kind is Kind.ENUM:
            return lambda payload: payload[0] if payload[1] is None else payload[1]
        if kind is Kind.SECRET:
            return Secret
        if kind is Kind.LIBRARY:
            return partial(Unopened, name)
        if kind is Kind.SUBCLASS:
            return lambda payload: payload["value"]
        if kind in (Kind.REGISTERED, Kind.URL):
            return lambda payload: payload
        return partial(Record.of, tag(kind, data))

    def _blob(self, digest: str) -> Any:
        if self._load is None:
            raise damaged(f"it refers to the blob {digest}, and there is no blob store to read")
        if self._depth >= _MAX_BLOB_DEPTH:
            raise damaged(f"blobs nested more than {_MAX_BLOB_DEPTH} deep")
        try:
            data = self._load(digest)
        except Exception as error:
            raise _LoadFailed(error) from None
        if isinstance(data, LoneBytes):
            return data.value
        return read(data, self._registry, self._lenient, self._load, self._met, self._depth + 1)


def _fix(kind: Kind, name: str) -> str:
    """How to make a class known."""
    name = name.partition("[")[0]
    module, _, qualname = name.partition(":")
    if kind is Kind.LIBRARY:
        return f"Install {module}"
    usual = "Give it to `app.codec`" if kind is Kind.REGISTERED else "Import its module, or use it in an annotation"
    if "<locals>" in qualname or imported_class(name):
        return usual
    alias = f"If it was renamed or moved, keep its old name in `{module}` as an alias: `{qualname} = NewName`"
    return alias if module in sys.modules else f"{usual}. {alias}"
