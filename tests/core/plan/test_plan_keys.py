import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from headrace_core.plan import (
    MISSING,
    DigestMemo,
    Effects,
    Environment,
    Literal,
    Material,
    Pending,
    Ref,
    content_key,
    dispatch_key,
    ordinal_key,
    plan_key,
)
from headrace_core.plan.hashing import tagged_hash
from headrace_core.plan.keys import dispatch_base, dispatch_from
from headrace_core.values import Codec
from tests.support.plan_vectors import vectors
from tests.support.plans import refused

PINNED = {
    "tagged": "6b8eaf58aadd65e6d5edbed5ec33ee0cd2edd88e2bba99a5cd1ce9e5bb56c9d1",
    "empty": "768e2933f70b4f0eeef1cedba6631efb2f76a4fb3522b9589ed95ace6fe8e42e",
    "plan": "1de962f95503357b62c88ec51c28268e3e8f028b64dc66ca54b23ea24bd06c04",
    "declaration": "59cb16b2900528c8abbe94e1690fa75796b340a1f769509631e99a6ae36a2959",
    "content": "4bf3bb2d35758ec5cfbf6a95851d725ad8a286601c42e2901919c7c8c24dcf09",
    "dispatch": "ab573c3c7894804f27d9d54c072f6f1b3285ae051ca54e0f90c40d2cf15ca713",
    "ordinal": "26bee1fb0417278ebd18c2623b932663a6d52b5ca08cad1cd1f8b934512ebf18",
    "digest": "29b5ccd2d5a9d3f3fbf12a16bc0dd6b551fb0bf85fe7994c9688f79585300b42",
    "appended": "90695aafab344ba50706aa2e437c4c889da23e6b2b158d18f232efb7133ca518",
}
HERE = Environment()


def taking(*inputs):
    return Material(inputs=inputs)


def test_the_format_gives_its_pinned_vectors():
    assert vectors() == PINNED


@pytest.mark.parametrize("seed", ["1", "4242"])
def test_another_process_and_hash_seed_give_the_same_vectors(seed):
    command = [sys.executable, "-m", "tests.support.plan_vectors"]
    environment = os.environ | {"PYTHONHASHSEED": seed}
    output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[3], text=True)
    assert output.strip() == repr(PINNED)


def test_hashes_keep_kinds_and_parts_apart():
    hashes = [("k", b"ab"), ("k", b"a", b"b"), ("k", b"ab", b""), ("ka", b"b"), ("j", b"ab")]
    assert len({tagged_hash(*arguments) for arguments in hashes}) == len(hashes)


def test_every_field_of_the_material_enters_both_keys():
    changes = {
        "body": 1,
        "inputs": [Literal(None)],
        "nondeterministic": True,
        "layers": ["a"],
        "capabilities": ["a"],
        "placement": 1,
        "effects": Effects(reads="a"),
    }
    materials = [Material(), Material(effects={"opaque": 1}), *(Material(**{k: v}) for k, v in changes.items())]
    assert len({plan_key(material) for material in materials}) == len(materials)
    assert len({dispatch_key(material, {}, HERE) for material in materials}) == len(materials)


def test_declarations_ignore_order_and_inputs_ignore_names():
    one = Material({"a": 1, "b": 2}, [Literal({1, 2}, "x")], layers=["p", "q"], capabilities=["r", "s"])
    other = Material({"b": 2, "a": 1}, [Literal({2, 1}, "y")], layers=["q", "p", "p"], capabilities=["s", "r"])
    assert plan_key(one) == plan_key(other)


def test_values_that_an_action_could_tell_apart_have_different_keys():
    values = [1, 1.0, True, "1", b"1", [1], (1,), None, MISSING, float("nan"), {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    assert len({plan_key(taking(Literal(value))) for value in values}) == len(values)
    assert len({dispatch_key(taking(Ref("a")), {"a": value}, HERE) for value in values}) == len(values)


def test_kinds_of_input_and_literals_that_look_like_digests_never_collide():
    key = plan_key(Material())
    inputs = [Ref("a"), Pending("a"), Ref("a", [0]), Ref("a", ["0"]), Literal(key), Literal({"digest": key})]
    assert len({plan_key(taking(item), {"a": key}) for item in inputs}) == len(inputs)


def test_a_plan_key_follows_the_upstream_key_and_not_its_id():
    key = plan_key(taking(Ref("a")), {"a": "k1"})
    assert key == plan_key(taking(Ref("b")), {"b": "k1"}) != plan_key(taking(Ref("a")), {"a": "k2"})


def test_a_dispatch_key_holds_only_the_content_consumed():
    material = taking(Ref("a", ["x"]), Pending("b"))
    key = dispatch_key(material, {"a": {"x": 1, "y": 2}, "b": 1}, HERE)
    assert key == dispatch_key(material, {"a": {"x": 1, "y": 3}, "b": 2}, HERE)
    assert key != dispatch_key(material, {"a": {"x": 2, "y": 2}, "b": 1}, HERE)


def test_a_path_that_leads_nowhere_hashes_unlike_none():
    material = taking(Ref("a", ["x"]))
    assert dispatch_key(material, {"a": {}}, HERE) != dispatch_key(material, {"a": {"x": None}}, HERE)


def test_the_two_stages_make_the_dispatch_key_and_files_count_in_any_order():
    base, files = dispatch_base(Material("b"), HERE), {"a": "1", "b": "2"}
    key = dispatch_key(Material("b"), {}, HERE, files=files)
    assert key == dispatch_from(base, [], {"b": "2", "a": "1"})
    assert key not in (dispatch_from(base, []), dispatch_from(base, [], {"a": "2", "b": "1"}))


def test_only_sealed_material_has_reusable_keys():
    tiers = [Material(tier=tier) for tier in ("sealed", "compensable", "irreversible")]
    assert len(set(map(plan_key, tiers))) == 3
    assert plan_key(tiers[0]) == content_key(tiers[0])
    for material in tiers[1:]:
        with refused("non_content_material"):
            content_key(material)
        with refused("non_content_material"):
            dispatch_key(material, {}, HERE)


@pytest.mark.parametrize("item", [Ref("items"), Pending("items")])
def test_an_absent_or_mistyped_dependency_is_refused(item):
    for keys in ({}, {"items": 7}, {"items": b"key"}):
        with refused("missing_dependency", "'items'"):
            plan_key(taking(item), keys)
    with refused("missing_dependency"):
        dispatch_key(taking(item), {}, HERE)


def test_the_environment_is_hashed_apart_from_the_material():
    pairs = [
        (Material(capabilities=["a", "b"]), HERE),
        (Material(capabilities=["a"]), Environment(capabilities=["b"])),
        (Material(), Environment(layers=["a", "b"])),
        (Material(), Environment(layers=["b", "a"])),
        (Material(), Environment({"cc": 14})),
        (Material(), Environment(declared=False, run_scope="run-1")),
        (Material(), Environment(declared=False, run_scope="run-2")),
    ]
    assert len({dispatch_key(material, {}, environment) for material, environment in pairs}) == len(pairs)
    assert len({content_key(material, {}, environment) for material, environment in pairs}) == len(pairs)


@pytest.mark.parametrize(
    "environment",
    [Environment(run_scope="run"), Environment(declared=False), Environment(declared=False, run_scope=""), {"cc": 1}],
)
def test_an_environment_is_either_declared_or_tied_to_a_run(environment):
    with refused("invalid_environment"):
        dispatch_key(Material(), {}, environment)
    with refused("invalid_environment"):
        content_key(Material(), {}, environment)


def test_material_of_another_format_is_refused():
    with refused("invalid_node", "version"):
        plan_key(replace(Material(), version=2))


def test_ordinal_keys_belong_to_one_run_scope_address_and_tier():
    calls = [("r", 0), ("s", 0), ("r", 1), ("r", "0"), ("r", 0, "irreversible"), ("r", 0, "unsealed", "")]
    assert len({ordinal_key(*arguments) for arguments in calls}) == len(calls)
    for arguments in [("", 0), ("r", -1), ("r", True), ("r", 0, "sealed"), ("r", 0, "unsealed", 1)]:
        with refused("invalid_node"):
            ordinal_key(*arguments)


class Costly:
    pass


def codec_calling(encode):
    codec = Codec()
    codec.register(Costly, encode, lambda _: Costly())
    return codec


def test_a_memo_digests_each_projection_once_and_changes_no_key():
    calls, memo = [], DigestMemo()
    codec, results = codec_calling(calls.append), {"a": {1: Costly(), "1": 2}}
    material = taking(Ref("a", [1]), Ref("a", ["1"]), Ref("a", [1]))
    with ThreadPoolExecutor(4) as pool:
        keys = set(pool.map(lambda _: dispatch_key(material, results, HERE, memo=memo, codec=codec), range(8)))
    assert len(calls) == 1
    assert keys == {dispatch_key(material, results, HERE, codec=codec)}


def test_a_waiter_takes_over_from_an_interrupted_leader():
    leading, interrupt, memo = threading.Event(), threading.Event(), DigestMemo()

    def interrupted(_):
        leading.set()
        interrupt.wait(30)
        raise KeyboardInterrupt

    codec = codec_calling(lambda _: 1)
    with ThreadPoolExecutor(2) as pool:
        leader = pool.submit(memo.digest, Ref("a"), Costly(), codec_calling(interrupted))
        assert leading.wait(30)
        waiter = pool.submit(memo.digest, Ref("a"), Costly(), codec)
        interrupt.set()
        assert isinstance(leader.exception(), KeyboardInterrupt)
        assert waiter.result() == DigestMemo().digest(Ref("a"), Costly(), codec)
