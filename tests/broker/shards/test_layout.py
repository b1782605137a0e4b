from collections import Counter

from headrace_broker.batch import CAUTIONS, Batch
from headrace_broker.shards.layout import Layout
from headrace_core import names
from headrace_core.messages import Acquire, Continue, Release
from headrace_core.packing import pack

LAYOUT = Layout(12)


def test_a_names_slot_is_a_fixed_format():
    slots = {"": 0, "order-17": 41057, "é": 18643, "order_s00ff": 255, "order_s00FF": 8334}
    assert {name: names.slot(name) for name in slots} == slots


def test_names_spread_evenly_over_shards_and_over_each_shards_partitions():
    places = Counter((LAYOUT.of_name(name), names.partition(name)) for name in map("order-{}".format, range(96_000)))
    assert len(places) == 12 * 16
    assert max(places.values()) < 1.2 * 500


def test_a_name_beside_another_shares_its_shard_in_any_layout():
    grandchild = names.beside(names.beside("order-17", "child"), "grandchild")
    assert all(Layout(count).of_name(grandchild) == Layout(count).of_name("order-17") for count in range(1, 50))


def test_many_names_are_placed_as_each_would_be():
    runs = ["a_s0005", "b_s0005", "c_s0006", "order-17", "s0005", "", "d_s0005"]
    for some in (runs, runs[::-1], runs[3:], []):
        shards = list(map(LAYOUT.of_name, some))
        assert LAYOUT.of_names(some) == LAYOUT.of_new_records([*map(names.run_record, some)]) == shards
        assert LAYOUT.of_tasks([names.task_id(bytes(8), b"salt_s", run) for run in some]) == shards
    assert LAYOUT.of_new_records(["run:a_s0005", "other_s0005"]) == [5, 0]
    assert LAYOUT.of_tasks([bytes(14) + b"a_s0005", b"\xff" * 20]) == [5, 0]


def test_a_result_travels_with_the_release_of_its_memo_lock():
    batch = Batch()
    batch.puts[names.CACHE]["key"], batch.scores["cached:20"]["key action"] = b"entry", 1.0
    batch.blob_refs["cache:key"].add("digest")
    batch.sends["p0"].append(pack(Release("memo:key", b"ticket", True)))
    there = LAYOUT.of_cache_key("key")
    here = (there + 1) % 12
    assert LAYOUT.split_from(here, batch) == {here: Batch(), there: batch}


def test_a_schedulers_references_stay_in_its_shard_unless_their_owner_lives_elsewhere():
    batch = Batch(homes={"parent/0": "parent_s0003"})
    for owner in ("own/0", "parent/0", "run:child_s0005"):
        batch.blob_refs[owner].add("digest")
    owners = {number: [*part.blob_refs] for number, part in LAYOUT.split_from(1, batch).items()}
    assert owners == {1: ["own/0"], 3: ["parent/0"], 5: ["run:child_s0005"]}


def test_a_clients_write_goes_where_its_parts_belong():
    batch = Batch()
    batch.sends["p0"] += [pack(Continue("run_s0002")), pack(Acquire("limit_s0002", b"ticket", 1))]
    batch.blob_refs["sender"].add("digest")
    assert LAYOUT.split(batch) == {2: batch}
    assert LAYOUT.split(Batch(scores={CAUTIONS: {"caution": 1.0}})).keys() == set(range(12))
    assert LAYOUT.split(Batch(sends={"p0": [b"\xc1 damaged"]})).keys() == {0}
