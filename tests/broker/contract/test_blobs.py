import pytest

from headrace_broker.batch import Batch, Creation, Report
from headrace_broker.store import CHUNK_BYTES
from tests.broker.stores import BINARY, LONG, refused, serving, tasks


def stored(store, *digests, ttl=0):
    store.reserve_blobs(digests, ttl)
    for digest in digests:
        store.put_blob(digest, [digest.encode()])


def contents(store, digest):
    return b"".join(store.get_blob(digest))


@pytest.mark.parametrize("chunks", [[], [b""], [BINARY, b"", b"end"], [BINARY * 10_000]], ids=len)
def test_a_blob_comes_back_as_it_went_in(store, chunks):
    assert store.reserve_blobs(["d"], LONG) == [False]
    store.put_blob("d", chunks)
    assert store.reserve_blobs(["other", "d"], LONG) == [False, True]
    assert contents(store, "d") == b"".join(chunks)
    assert all(len(chunk) <= CHUNK_BYTES for chunk in store.get_blob("d"))


def test_a_half_written_blob_is_invisible_and_gets_swept(store):
    def broken():
        yield b"half"
        raise OSError("the file went away")

    with pytest.raises(OSError, match="went away"):
        store.put_blob("d", broken())
    with refused("blob_missing"):
        contents(store, "d")
    assert store.sweep_blobs(LONG, 10) == ["d"]


def test_small_blobs_go_in_and_come_out_together(store):
    store.put_blob("none", [])
    store.put_blob("long", [b"two", b"chunks"])
    store.put_blob("first", [b"stays"])
    store.put_blobs({"binary": BINARY, "empty": b"", "first": b"loses"})
    wanted = ["absent", "binary", "long", "empty", "none", "first"]
    assert store.get_blobs(wanted) == [None, BINARY, None, b"", b"", b"stays"]
    assert (contents(store, "binary"), contents(store, "empty")) == (BINARY, b"")
    assert sorted(store.sweep_blobs(0, 10)) == sorted(wanted[1:])


def test_blobs_that_are_sent_ahead_are_stored_and_reserved_once_finished(store):
    for digest in "first", "second":  # The first may have to load a script.
        finish = store.send_blobs({digest: BINARY * 400}, False, LONG)
        assert store.get_blobs(["other"]) == [None]
        if finish:
            finish()
        assert contents(store, digest) == BINARY * 400
    assert store.sweep_blobs(0, 10) == []


def test_larger_blobs_go_in_together_too_and_the_first_upload_stays(store):
    store.put_blob("first", [b"two", b"chunks"])
    store.put_blob("own", [b"one chunk"])
    for _ in range(2):
        store.put_blobs({"a": b"a" * 100_000, "first": b"x" * 100_000, "own": b"x" * 100_000, "empty": b""})
    assert store.get_blobs(["own", "a", "first", "empty"]) == [b"one chunk", b"a" * 100_000, None, b""]
    assert (contents(store, "a"), contents(store, "first")) == (b"a" * 100_000, b"twochunks")
    assert sorted(store.sweep_blobs(0, 10)) == ["a", "empty", "first", "own"]


def test_a_blob_of_many_chunks_keeps_their_order(store):
    data = b"".join(bytes([number]) * (CHUNK_BYTES - 1) for number in range(20))
    store.put_blob("d", [data])
    assert contents(store, "d") == data


@pytest.mark.parametrize("quick", [b"quick", b"quick" * 20_000], ids=len)
def test_a_batch_overtakes_an_upload_under_way(store, quick):
    def overtaken():
        yield b"slow"
        store.put_blobs({"d": quick})
        yield b"slower"

    store.put_blob("d", overtaken())
    assert store.get_blobs(["d"]) == [quick]


def test_rival_uploads_never_mix(store):
    def overtaken():
        yield b"ab"
        store.put_blob("d", [b"a", b"bc", b"d"])
        yield b"cd"

    store.reserve_blobs(["d"], LONG)
    store.put_blob("d", overtaken())
    assert list(store.get_blob("d")) == [b"a", b"bc", b"d"]


def test_an_upload_that_outlives_its_reservation_fails_rather_than_leaving_a_hole(store):
    def slow():
        yield b"first"
        store.sweep_blobs(0, 10)
        yield b"second"

    with refused("blob_missing"):
        store.put_blob("d", slow())
    assert store.reserve_blobs(["d"], 0) == [False]


def test_a_blob_that_goes_while_it_is_read_is_missing_not_short(store):
    store.put_blob("d", [b"1", b"2", b"3"])
    chunks = store.get_blob("d")
    assert next(chunks) == b"1"
    store.drop_blob("d")
    with refused("blob_missing"):
        list(chunks)


def test_a_reservation_protects_and_is_never_shortened(store):
    stored(store, "d", ttl=LONG)
    store.reserve_blobs(["d"], 0)
    store.write(Batch(blob_refs={"a": {"d"}}))
    store.write(Batch(released_owners={"a"}))
    assert store.sweep_blobs(0, 10) == []
    assert contents(store, "d") == b"d"


def test_a_reference_ends_the_reservation_of_a_new_blob_unless_another_writer_relies_on_it(store):
    stored(store, "alone", "shared", ttl=LONG)
    store.reserve_blobs(["shared"], LONG)
    store.write(Batch(blob_refs={"a": {"alone", "shared"}}))
    assert store.sweep_blobs(0, 10) == []
    store.write(Batch(released_owners={"a"}))
    assert store.sweep_blobs(0, 10) == ["alone"]


@pytest.mark.parametrize("data", [b"small", b"large" * 20_000], ids=len)
def test_a_write_of_small_blobs_can_reserve_them(store, data):
    store.put_blobs(dict.fromkeys(["alone", "shared", "unused"], data), ttl=LONG)
    store.put_blobs({"shared": data}, ttl=LONG)
    store.write(Batch(blob_refs={"a": {"alone", "shared"}}))
    store.write(Batch(released_owners={"a"}))
    assert store.sweep_blobs(0, 10) == ["alone"]
    assert store.get_blobs(["shared", "unused"]) == [data] * 2


def test_a_blob_goes_a_grace_after_its_last_owner_lets_go(store):
    stored(store, "d")
    store.create([Creation("a", b"", "0", "runs")], {"a": ["d", "d"]})
    store.write(Batch(blob_refs={"a": {"d"}, "b": {"d"}}))
    store.write(Batch(released_owners={"a", "stranger"}))
    assert store.sweep_blobs(0, 10) == []
    store.write(Batch(released_owners={"b"}, blob_refs={"c": {"d"}}))
    assert store.sweep_blobs(0, 10) == []
    store.write(Batch(released_owners={"c"}))
    store.reserve_blobs(["d"], 0)
    assert store.sweep_blobs(LONG, 10) == []
    assert store.sweep_blobs(0, 10) == ["d"]
    with refused("blob_missing"):
        contents(store, "d")


def test_only_an_accepted_report_adds_references(store):
    stored(store, "kept", "lost")
    store.write(tasks(b"1", b"2"))
    serving(store, "subqueue").claim(2, 0)
    store.report("worker", [Report(b"1", "0", b"")])
    reports = [Report(b"1", "0", b""), Report(b"2", "0", b"")]
    assert store.report("worker", reports, {b"1": {"a": ["lost"]}, b"2": {"b": ["kept"]}}) == [False, True]
    assert store.sweep_blobs(0, 10) == ["lost"]


def test_a_dropped_blob_can_be_stored_again_and_keeps_its_references(store):
    stored(store, "d")
    store.write(Batch(blob_refs={"a": {"d"}}))
    store.drop_blob("d")
    assert store.reserve_blobs(["d"], 0) == [False]
    store.put_blob("d", [b"mended"])
    assert store.sweep_blobs(0, 10) == []
    assert contents(store, "d") == b"mended"


def test_a_sweep_stops_at_its_limit(store):
    stored(store, *"abcde")
    sweeps = [store.sweep_blobs(0, 2) for _ in range(4)]
    assert [len(swept) for swept in sweeps] == [2, 2, 1, 0]
    assert sorted(digest for swept in sweeps for digest in swept) == list("abcde")
