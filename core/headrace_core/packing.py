"""How Headrace's own records become bytes. Users' values go through `values` instead."""

import msgspec

from headrace_core.values import INLINE_BYTES, Keep, Load, blob_ref, blobs_in


class Packed(msgspec.Struct, array_like=True, gc=False):
    """Stored as an array, so a field may only be added at the end, with a default."""


pack = msgspec.msgpack.Encoder().encode


def stow(record: object, keep: Keep) -> bytes:
    """Pack a record that may be large. If it is, `keep` stores it as a blob, and the reference stands for it."""
    data = pack(record)
    return data if len(data) <= INLINE_BYTES else keep(data)


def unstow(data: bytes, load: Load) -> bytes:
    """The bytes that a reference stands for. Anything else stays as it is."""
    references = blobs_in(data[:64])
    return load(references[0][0]) if references and blob_ref(*references[0]) == data else data
