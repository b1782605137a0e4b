"""Blobs at an S3 URL that answers 503 for a while."""

import hashlib
import os
from contextlib import closing

import pytest

from headrace_broker.batch import Batch
from headrace_broker.blobs import Blobs
from headrace_broker.copying.move import Move
from headrace_broker.opening import open_store
from headrace_broker.remote_blobs import SWEPT, RemoteBlobs
from tests.broker.stores import refused
from tests.support.waiting import eventually

DATA = os.urandom(200_000)
DIGEST = hashlib.sha256(DATA).hexdigest()


@pytest.fixture
def blobs(s3, store_url, app_name):
    return Blobs(open_store(store_url, app_name), "s3://bucket/blobs")


def store_and_release(blobs):
    blobs.keep(DATA)
    blobs.store.write(Batch(blob_refs={"owner": {DIGEST}}))
    blobs.store.write(Batch(released_owners={"owner"}))


def test_each_operation_meets_an_outage_and_loses_nothing(s3, blobs):
    blobs.keep(DATA)
    s3.down = True
    for operation in (lambda: blobs.keep(DATA[1:]), lambda: blobs.load(DIGEST), lambda: blobs.intact([DIGEST])):
        with refused("store_unavailable", "s3://bucket/blobs"):
            operation()
    s3.down = False
    assert blobs.load(DIGEST) == DATA
    assert list(s3.objects.values()) == [DATA]


def test_an_error_in_reading_the_source_is_no_outage(s3, blobs):
    def unreadable():
        yield DATA
        raise PermissionError

    with pytest.raises(PermissionError):
        blobs.put({DIGEST: unreadable})
    assert s3.objects == {}


def test_a_sweep_during_an_outage_is_finished_later_by_another_process(s3, blobs):
    store_and_release(blobs)
    s3.down = True
    assert blobs.sweep(10, grace=0) == 1
    eventually(lambda: s3.refused)
    s3.down = False
    other = Blobs(blobs.store, blobs.url)
    eventually(lambda: other.sweep(10, grace=0) == 0 and blobs.store.count([SWEPT]) == [0])
    assert s3.objects == {}


def test_a_late_deletion_spares_a_blob_that_was_stored_again(s3, blobs):
    store_and_release(blobs)
    blobs.store.sweep_blobs(0, 10, SWEPT)
    blobs.keep(DATA)
    eventually(lambda: blobs.sweep(10, grace=0) == 0 and blobs.store.count([SWEPT]) == [0])
    assert (len(s3.objects), blobs.load(DIGEST)) == (1, DATA)


def test_a_url_that_fsspec_cannot_open_is_no_outage_and_its_password_stays_hidden(store_url, app_name):
    with refused("blobs_unavailable", "nonesuch") as caught:
        Blobs(open_store(store_url, app_name), "nonesuch://ann:hunter2@host/blobs").keep(DATA)
    assert "hunter2" not in str(caught.value)


def swept(blobs):
    eventually(lambda: blobs.sweep(10, grace=0) == 0 and blobs.store.count([SWEPT]) == [0])


def test_a_sweep_spares_the_copies_of_another_store(s3, blobs, app_name, tmp_path):
    production = Blobs(open_store(f"sqlite:///{tmp_path}/production.db", app_name), blobs.url)
    production.keep(DATA)
    store_and_release(blobs)
    swept(blobs)
    assert (len(s3.objects), production.load(DIGEST)) == (1, DATA)


def test_a_sweep_deletes_its_own_strays_and_its_own_copy_of_format_1(store_url, app_name, tmp_path):
    blobs = Blobs(open_store(store_url, app_name), (tmp_path / "blobs").as_uri())
    RemoteBlobs(blobs.store, blobs.url).put(DIGEST, [DATA])  # as if its writer had died
    own, foreign = (tmp_path / "blobs" / DIGEST / f"1700000000.000000-{each * 12}" for each in "ab")
    for copy in (own, foreign):
        copy.write_bytes(DATA)
    blobs.store.reserve_blobs([DIGEST], 60)
    blobs.store.put_blob(DIGEST, [b"\xc1headrace blob at " + f"{DIGEST}/{own.name}".encode()])
    assert blobs.load(DIGEST) == DATA
    blobs.store.write(Batch(blob_refs={"owner": {DIGEST}}))
    blobs.store.write(Batch(released_owners={"owner"}))
    swept(blobs)
    assert list(own.parent.iterdir()) == [foreign]


@pytest.mark.parametrize("server", ["redis_server", pytest.param("redis_cluster", marks=pytest.mark.chaos)])
def test_a_moved_app_reads_and_deletes_what_its_old_store_kept(app_name, tmp_path, request, server):
    source, target = f"sqlite:///{tmp_path}/source.db", request.getfixturevalue(server).url
    old = Blobs(open_store(source, app_name), (tmp_path / "blobs").as_uri())
    RemoteBlobs(old.store, old.url).put(DIGEST, [DATA])
    old.keep(DATA)
    old.store.write(Batch(blob_refs={"run:a": {DIGEST}}))
    with closing(Move(app_name, source, target, print)) as move:
        move.run()
    new = Blobs(open_store(target, app_name), old.url)
    assert new.load(DIGEST) == DATA
    new.store.write(Batch(released_owners={"run:a"}))
    eventually(lambda: new.sweep(10, grace=0) == 0 and not list((tmp_path / "blobs").iterdir()))
