"""How Headrace's own records become bytes, and are read back. Users' values go through `values` instead."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from headrace_core.errors import HeadraceError
from headrace_core.values import INLINE_BYTES, Keep, Load, blob_ref, blobs_in

T = TypeVar("T")

_UNKNOWN_CHOICE = ("Invalid value ", "Invalid enum value ")
"""How msgspec begins its refusal of a tag or a word that this release doesn't have."""


class Packed(msgspec.Struct, array_like=True, gc=False):
    """Stored as an array, so a field may only be added at the end, with a default."""


def often_changed(kind: type[T]) -> type[T]:
    """Lets the interpreter set a struct's fields itself, which is several times quicker than msgspec's hook.

    That hook only starts the collector's tracking. So this is for structs that are never tracked, or always.
    """
    for name in ("__setattr__", "__delattr__"):  # They share one slot, which msgspec fills as it makes the class.
        setattr(kind, name, getattr(object, name))
    return kind


pack = msgspec.msgpack.Encoder().encode


def without_defaults(record: Packed) -> list[object]:
    """A tagged record's fields behind its tag, less any defaults at the end. Packed, it is read as the record."""
    fields = [record.__struct_config__.tag, *msgspec.structs.astuple(record)]
    for default in reversed(record.__struct_defaults__):
        if fields[-1] != default:
            break
        fields.pop()
    return fields


class Unreadable(HeadraceError):
    """Stored bytes that this release can't decode."""


class Newer(Unreadable):
    """A later release wrote it. It must be left as it is, for a process of that release."""

    def __init__(self, what: str, detail: str) -> None:
        super().__init__("store_too_new", f"{what} is from a newer release ({detail}). Upgrade Headrace here.")


class Damaged(Unreadable):
    """No release could read it."""

    def __init__(self, what: str, detail: str) -> None:
        super().__init__("damaged_record", f"{what} is damaged in the store ({detail}).")


def decoder(kind: type[T], what: str) -> Callable[[bytes], T]:
    """The function that reads one kind of record or message. `what` begins the message of an `Unreadable`."""
    decode = msgspec.msgpack.Decoder(kind).decode

    def unpack(data: bytes) -> T:
        try:
            return decode(data)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            newer = str(error).startswith(_UNKNOWN_CHOICE) or _has_other_tag(data, kind)
            raise (Newer if newer else Damaged)(what, str(error)) from None

    return unpack


def _has_other_tag(data: bytes, kind: object) -> bool:
    """For a single struct, msgspec checks the array's length before its tag, and a newer kind may be shorter."""
    if not isinstance(kind, type) or not issubclass(kind, Packed) or kind.__struct_config__.tag is None:
        return False
    try:
        first = msgspec.msgpack.decode(data, type=list[msgspec.Raw])[0]
        return bool(msgspec.msgpack.decode(first, type=int) != kind.__struct_config__.tag)
    except (msgspec.DecodeError, ValueError, RecursionError, IndexError):
        return False


def stow(record: object, keep: Keep) -> bytes:
    """Pack a record that may be large. If it is, `keep` stores it as a blob, and the reference stands for it."""
    data = pack(record)
    return data if len(data) <= INLINE_BYTES else keep(data)


def stowed_as(data: bytes) -> tuple[str, int] | None:
    """The digest and size of the blob that `data` is a reference to, if it is one."""
    references = blobs_in(data[:64])
    return references[0] if references and blob_ref(*references[0]) == data else None


def unstow(data: bytes, load: Load) -> bytes:
    """The bytes that a reference stands for. Anything else stays as it is."""
    return load(blob[0]) if (blob := stowed_as(data)) else data
