"""Blobs at an S3 URL that answers 503 for a while."""

import hashlib
import os

import pytest

from headrace_broker.batch import Batch
from headrace_broker.blobs import Blobs
from headrace_broker.opening import open_store
from headrace_broker.remote_blobs import SWEPT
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
