from contextlib import closing

from headrace_broker import activity
from headrace_broker.batch import Batch
from headrace_broker.opening import open_store
from headrace_core import names

NOON = 1_900_000_200


def sampled(store, now):
    activity.sample(store, now, batch := Batch())
    store.write(batch)
    return [(each.succeeded, each.failed, round(each.queue_age)) for each in activity.recent(store, now, 600)]


def test_each_run_is_counted_once_and_a_day_later_is_forgotten(store_url, app_name):
    with closing(open_store(store_url, app_name)) as store:
        batch = Batch()
        batch.scores[names.FLOWS]["mail"] = 0
        batch.scores[names.runs_index("mail", "succeeded")] = {"a": NOON + 1, "b": NOON + 8, "c": NOON + 310}
        batch.scores[names.runs_index("mail", "failed")] = {"d": NOON + 9}
        store.write(batch)
        assert sampled(store, NOON + 10) == [(0, 0, 0), (2, 0, 0)]
        assert sampled(store, NOON + 20) == [(0, 0, 0), (2, 1, 0)]
        assert sampled(store, NOON + 320) == [(2, 1, 0), (1, 0, 0)]
        assert sampled(store, NOON + 320 + 86400) == [(0, 0, 0), (0, 0, 0)]
