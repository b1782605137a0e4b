"""One of each key and digest, from sets and dicts that a hash seed could reorder. Run it to print them."""

from headrace_core.plan import (
    Draft,
    Effects,
    Environment,
    Glob,
    Literal,
    Material,
    Pending,
    Ref,
    Tree,
    compile_plan,
    content_key,
    dispatch_key,
    ordinal_key,
    plan_key,
)
from headrace_core.plan.hashing import tagged_hash


def vectors():
    inputs = [Literal({"z": {"x", "y", "w"}, "a": (1.5, None)}), Ref("up", ["files", 0]), Pending("up")]
    material = Material({"name": "é", "n": 1}, inputs, layers={"b", "a"}, capabilities={"net", "fs"}, placement="gpu")
    environment = Environment({"cc": "14"}, layers=["z", "a"])
    keys = {"up": plan_key(Material())}
    plan = compile_plan(
        "any",
        "flow",
        [
            Draft("test", material, Effects(reads=Glob("out/**", exclude="out/tmp/**")), priority=3),
            Draft("up", Material(), Effects(writes={"out/a", "out/b", "log"}, removes="old")),
            Draft("tree", Material(tier="compensable"), Effects(writes=Tree("out")), arms=[("if", 0)]),
            Draft("lane", Material(), Effects(writes="log"), conflict="lane", runtime="stop-merge"),
        ],
    )
    return {
        "tagged": tagged_hash("example", b"a", b"bc"),
        "empty": keys["up"],
        "plan": plan_key(material, keys),
        "declaration": plan_key(Material(tier="irreversible")),
        "content": content_key(material, keys, environment),
        "dispatch": dispatch_key(material, {"up": {"files": ["a.py"]}}, environment, files={"b": "2", "a": "1"}),
        "ordinal": ordinal_key("run-1", "root.pay", "irreversible", "round-0"),
        "digest": plan.digest,
        "appended": plan.append([Draft("late", Material(), Effects(reads="log"))]).digest,
    }


if __name__ == "__main__":
    print(vectors())
