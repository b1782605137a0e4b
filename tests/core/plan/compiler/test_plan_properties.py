"""The indexed compiler against one that compares every pair."""

import random
import re
from collections import Counter
from itertools import combinations, permutations, product

import pytest
from msgspec.structs import replace

from headrace_core.errors import HeadraceError
from headrace_core.plan import Glob, Ref, Tree, matches, overlaps
from headrace_core.plan.compiler.reach import Reach
from headrace_core.plan.files.filesets import covers, literal_prefixes
from headrace_core.plan.files.paths import fold
from tests.support.plans import plan_of, step

PATHS = ["a", "A", "b.x", "d/a.x", "d/b.y", "d/e/a.x", "f/a.y"]
REGIONS = [
    Glob("d/*.x"),
    Glob("d/**", exclude="d/e/**"),
    Glob("**/*.y"),
    Glob(["f/*", "a"]),
    Glob("*a.x"),
    Glob("d/e/*.x"),
]
LOOKALIKES = [Glob("d/a*"), Glob("d/b*"), Tree("d"), Tree("d/e")]
ARMS = [(), (), (("p", 0),), (("p", 1),), (("p", 0), ("q", 0)), (("p", 0), ("q", 1)), (("r", 0),), (("r", 1),)]


def closure(edges):
    """What each node waits for, directly or not."""
    reached = {node: set(parents) for node, parents in edges.items()}
    for middle, node in product(reached, reached):
        if middle in reached[node]:
            reached[node] |= reached[middle]
    return reached


def random_drafts(rng):
    updating = rng.random() < 0.4
    entries = rng.sample(PATHS + REGIONS + ([] if updating else LOOKALIKES), rng.randint(1, 6))
    readable = [entry for entry in entries if not isinstance(entry, Tree)]
    density, branching, reading = rng.choice([0, 0.1, 0.3]), rng.random() < 0.5, rng.choice([0, 0.2, 0.5])
    strategies = rng.choice([["serialize"], ["serialize", "lane"], ["lane"], ["serialize"] * 9 + ["fail"]])
    drafts = []
    for index in range(rng.randint(2, 16)):
        reads = rng.sample(readable, 1) if readable and rng.random() < reading else []
        writes = rng.choices(entries, k=rng.choice([0, 1, 1, 2]))
        if reads:
            writes = reads if updating and rng.random() < 0.6 else []
        irreversible = rng.random() < 0.1
        drafts.append(
            step(
                f"n{index}",
                *(f"n{other}" for other in range(index) if rng.random() < density),
                reads=reads,
                writes=writes,
                tier="irreversible" if irreversible else "sealed",
                conflict="serialize" if irreversible else rng.choice(strategies),
                arms=rng.choice(ARMS) if branching else (),
            )
        )
    return drafts


def touch(lefts, rights):
    return any(overlaps(left, right) for left in lefts for right in rights)


def naive(drafts):
    """The refusal's code, or the whole order and each conflicting pair's verdict."""
    edges = {draft.id: set(draft.material.dependencies) for draft in drafts}
    declared = closure(edges)

    def free(a, b):
        apart = any(dict(a.arms).get(branch, arm) != arm for branch, arm in b.arms)
        return not apart and a.id not in declared[b.id] and b.id not in declared[a.id]

    verdicts = {}
    for a, b in combinations(drafts, 2):
        if free(a, b) and touch(a.effects.writes, b.effects.writes):
            if "fail" in (a.conflict, b.conflict):
                return "overlap_forbidden"
            laned = "lane" in (a.conflict, b.conflict) and "irreversible" not in (a.material.tier, b.material.tier)
            verdicts[a.id, b.id] = verdicts[b.id, a.id] = "lane" if laned else "serialize"
            if not laned:
                edges[b.id].add(a.id)
    for reader, writer in permutations(drafts, 2):
        both_update = reader.effects.writes and writer.effects.reads
        if free(reader, writer) and touch(reader.effects.reads, writer.effects.writes) and not both_update:
            edges[reader.id].add(writer.id)
    order = closure(edges)
    return "cycle" if any(node in before for node, before in order.items()) else (order, verdicts)


def check_against_naive(drafts):
    expected = naive(drafts)
    if isinstance(expected, str):
        with pytest.raises(HeadraceError, match=rf"\[{expected}\]"):
            plan_of(*drafts)
        return expected
    order, verdicts = expected
    plan = plan_of(*drafts)
    assert closure({node.id: node.depends_on for node in plan.nodes}) == order
    for node in plan.nodes:
        own = {verdict for (one, _), verdict in verdicts.items() if one == node.id}
        assert {conflict.verdict for conflict in node.conflicts} == own
        assert all(verdicts[node.id, conflict.rival] == conflict.verdict for conflict in node.conflicts)
    return "compiled"


def test_orders_verdicts_and_refusals_are_exactly_those_of_comparing_every_pair():
    outcomes = Counter(check_against_naive(random_drafts(random.Random(seed))) for seed in range(700))
    assert min(outcomes[kind] for kind in ("compiled", "cycle", "overlap_forbidden")) > 20


@pytest.mark.parametrize("seed", range(12))
def test_reachability_agrees_with_the_transitive_closure(seed):
    rng = random.Random(seed)
    parents = [rng.sample(range(node), min(node, rng.choice([0, 1, 1, 2, 3]))) for node in range(70)]
    expected, reach = closure(dict(enumerate(parents))), Reach(parents)
    assert all(reach.leads(a, b) == (a in expected[b]) for a, b in product(range(70), repeat=2))


def test_renaming_and_shuffling_nodes_keeps_their_keys():
    for seed in range(50):
        rng = random.Random(seed)
        drafts = [replace(d, conflict="serialize", effects=replace(d.effects, reads=())) for d in random_drafts(rng)]
        renamed = [
            replace(
                draft,
                id=f"other-{draft.id}",
                material=replace(draft.material, inputs=[Ref(f"other-{r.node_id}") for r in draft.material.inputs]),
            )
            for draft in rng.sample(drafts, len(drafts))
        ]
        keys = {node.id: node.key for node in plan_of(*renamed).nodes}
        assert keys == {f"other-{node.id}": node.key for node in plan_of(*drafts).nodes}


SEGMENTS = ["a", "A", "ab", "é", "É", "ß", "ss"]
UNIVERSE = ["/".join(parts) for depth in (1, 2, 3) for parts in product(SEGMENTS, repeat=depth)]


def random_pattern(rng):
    return "/".join(rng.choices([*SEGMENTS, "*", "**", "**", "a*", "*b", "*S", "s*s", "é*"], k=rng.randint(1, 3)))


def random_entry(rng):
    glob = Glob([random_pattern(rng) for _ in range(rng.randint(1, 2))], [random_pattern(rng)] * rng.randint(0, 1))
    return rng.choice([glob, glob, rng.choice(UNIVERSE[:56]), Tree(rng.choice(UNIVERSE[:56]))])


def test_overlap_is_never_wrongly_false():
    rng = random.Random(0)
    entries = [random_entry(rng) for _ in range(110)]
    covered = {entry: {path for path in UNIVERSE if covers(entry, path)} for entry in entries}
    proofs = [(left, right) for left, right in product(entries, repeat=2) if not overlaps(left, right)]
    assert len(proofs) > 1000
    for left, right in proofs:
        assert not overlaps(right, left)
        assert covered[left].isdisjoint(covered[right])
        if not any(isinstance(entry, Glob) and entry.exclude for entry in (left, right)):
            assert set(map(fold, covered[left])).isdisjoint(map(fold, covered[right]))
    for entry, paths in covered.items():
        folders = tuple(f"/{folder}/".replace("//", "/") for folder in literal_prefixes(entry))
        assert all(f"/{path}/".startswith(folders) for path in paths)


def test_matching_agrees_with_a_regular_expression():
    rng = random.Random(0)
    for pattern in (random_pattern(rng) for _ in range(150)):
        parts = ["([^/]+/)*" if part == "**" else part.replace("*", "[^/]*") + "/" for part in pattern.split("/")]
        expression = re.compile("".join(parts) + ("[^/]+/" if pattern.endswith("**") else ""))
        assert all(matches(pattern, path) == bool(expression.fullmatch(path + "/")) for path in UNIVERSE)


def test_with_any_mix_of_reads_and_writes_each_pair_that_shares_a_file_is_ordered_or_in_a_lane():
    compiled = 0
    for seed in range(600):
        rng = random.Random(seed)
        entries = rng.sample(PATHS + REGIONS + LOOKALIKES[:2], 5)
        drafts = [
            step(
                f"n{index}",
                *(f"n{other}" for other in range(index) if rng.random() < 0.3),
                reads=rng.sample(entries, rng.randint(0, 2)),
                writes=rng.sample(entries, rng.randint(0, 2)),
                conflict=rng.choice(["serialize", "serialize", "lane"]),
            )
            for index in range(5)
        ]
        try:
            plan = plan_of(*drafts)
        except HeadraceError as error:
            if error.code != "cycle":
                raise
            continue
        compiled += 1
        order = closure({node.id: node.depends_on for node in plan.nodes})
        for a, b in permutations(plan.nodes, 2):
            if a.id in order[b.id] or b.id in order[a.id]:
                continue
            if touch(a.effects.writes, b.effects.writes):
                assert a.verdict == b.verdict == "lane"
            else:
                assert not touch(a.effects.reads, b.effects.writes)
    assert compiled > 200
