import tracemalloc

import pytest

from headrace_core.errors import HeadraceError
from headrace_core.values import MAX_VALUE_BYTES, Codec, blob_ref
from headrace_core.values.encoding.lone_bytes import LoneBytes, assemble

LARGE = bytes(range(256)) * 1000


def decoded(data, size):
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    return Codec().decode(blob_ref("0" * 64, len(data)), lambda _: assemble(chunks))


@pytest.mark.parametrize("size", [3, 5, 6, 100_000, 1_000_000])
@pytest.mark.parametrize("value", [LARGE, [LARGE], "x" * 100_000, b"short"], ids=["bytes", "list", "text", "short"])
def test_a_value_comes_back_however_it_was_cut_into_chunks(value, size):
    assert decoded(Codec().encode(value), size) == value


@pytest.mark.parametrize("spoil", [lambda data: data[:-1], lambda data: data + b"\0"], ids=["short", "long"])
def test_bytes_of_another_length_than_their_header_gives_are_damaged(spoil):
    with pytest.raises(HeadraceError) as caught:
        decoded(spoil(Codec().encode(LARGE)), 100_000)
    assert caught.value.code == "damaged_value"


def test_loading_bytes_takes_little_more_memory_than_their_size():
    data = Codec().encode(LARGE * 40)
    tracemalloc.start()
    try:
        decoded(data, 100_000)
        assert tracemalloc.get_traced_memory()[1] < 1.3 * len(data)
    finally:
        tracemalloc.stop()


def test_it_stands_only_for_bytes_that_the_codec_would_write_so():
    lone = LoneBytes.of(LARGE, 0)
    assert lone.header + lone.value == Codec().encode(LARGE)
    assert LoneBytes.of(b"short", 0) is LoneBytes.of(bytes(MAX_VALUE_BYTES), 0) is None
