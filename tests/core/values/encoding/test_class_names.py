import os
import subprocess
import sys
from types import ModuleType

import pytest

from headrace_core.errors import HeadraceError
from headrace_core.values import Codec

APP = """
import enum, sys
from dataclasses import dataclass
from headrace_core.values import Codec

class Tag(enum.Enum):
    A = 1

@dataclass(frozen=True)
class Item:
    names: frozenset
    tag: Tag

def main():
    item = Item(frozenset(["a", "b", "c", "d", ("e", "f"), None]), Tag.A)
    for data in sys.argv[1:]:
        assert Codec().decode(bytes.fromhex(data)) == item
        learned = Codec()
        learned.learn(Item)
        assert learned.decode(bytes.fromhex(data)) == item
    print(Codec().encode(item).hex())

if __name__ == "__main__":
    main()
"""


def python(folder, *arguments, seed=0):
    environment = os.environ | {"PYTHONHASHSEED": str(seed)}
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment, text=True).strip()


def test_a_script_and_its_import_agree_on_bytes_under_any_hash_seed(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    data = python(tmp_path, "app.py", seed=1)
    assert python(tmp_path, "-c", "import app; app.main()", data, seed=2) == data
    assert python(tmp_path, "app.py", data, seed=3) == data


def test_a_module_of_a_package_resolves_however_it_was_started(tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/app.py").write_text(APP)
    as_module = python(tmp_path, "-m", "pkg.app")
    as_script = python(tmp_path, "pkg/app.py", as_module)
    assert python(tmp_path, "-c", "import pkg.app; pkg.app.main()", as_module, as_script) == as_module


@pytest.fixture
def define(monkeypatch):
    """Run source in one module, as a notebook's cells do."""
    module = ModuleType("cells")
    monkeypatch.setitem(sys.modules, "cells", module)

    def run(source):
        exec(f"import enum, typing, pydantic\nfrom dataclasses import dataclass\n{source}", vars(module))
        return module

    return run


@pytest.mark.parametrize(
    "head", ["@dataclass\nclass P:", "class P(typing.NamedTuple):", "class P(pydantic.BaseModel):"]
)
def test_stored_data_survives_changes_to_fields_that_have_defaults(define, head):
    codec = Codec()
    data = codec.encode(define(f"{head}\n x: int\n gone: int").P(x=1, gone=2))
    newer = define(f"{head}\n x: int\n y: int = 5").P
    codec.learn(newer)
    assert codec.decode(data) == newer(x=1)
    codec.learn(define(f"{head}\n x: int\n y: int").P)
    with pytest.raises(HeadraceError, match=r"has no field 'y'.*changed_type"):
        codec.decode(data)


def test_a_local_class_works_once_learned_and_has_its_name_to_itself(define):
    make = define("def make():\n @dataclass\n class P:\n  x: int\n return P").make
    local, codec = make(), Codec()
    data = Codec().encode(local(1))
    with pytest.raises(HeadraceError, match="unknown_type"):
        codec.decode(data)
    codec.learn(dict[str, list[local | None]])
    assert codec.decode(data) == local(1)
    with pytest.raises(HeadraceError, match="ambiguous_type"):
        codec.encode(make()(1))


def test_two_live_classes_of_one_name_are_not_taken_for_a_redefinition(define):
    module, codec = (
        define("from collections import namedtuple\nQ = namedtuple('P', 'x')\nP = namedtuple('P', 'x')"),
        Codec(),
    )
    codec.learn(module.Q)
    with pytest.raises(HeadraceError, match="ambiguous_type"):
        codec.learn(module.P)


@pytest.mark.parametrize("name", [b"wave:Wave_read", b"subprocess:Popen", b"os:system", b"cells:Lazy"])
def test_decoding_neither_imports_nor_builds_other_classes(define, name):
    module = define("asked = []\ndef __getattr__(name): asked.append(name)")
    before = set(sys.modules)
    with pytest.raises(HeadraceError, match="unknown_type"):
        Codec().decode(b"\x92\xc7" + bytes([len(name), 1]) + name + b"\x80")
    assert (set(sys.modules), module.asked) == (before, [])


def test_a_lenient_codec_gives_plain_data_for_unknown_classes(define):
    module = define("class C(enum.Enum):\n A = 'a'\n@dataclass(frozen=True)\nclass P:\n x: object")
    data, members = Codec().encode(module.P([module.P(1)])), Codec().encode([module.C.A, {module.P(1)}])
    del module.P, module.C
    lenient = Codec(lenient=True)
    record = lenient.decode(data)
    assert (record, record.x[0].x) == ({"x": [{"x": 1}]}, 1)
    assert lenient.encode(record) == data
    assert lenient.decode(members) == ["a", {record.x[0]}]


def test_a_class_with_a_codec_is_found_by_an_alias(define):
    def codec_of(cls):
        (codec := Codec()).register(cls, lambda value: 1, lambda _: cls())
        return codec

    old = define("class Old: pass").Old
    data, module = codec_of(old).encode(old()), define("class New: pass")
    del module.Old
    with pytest.raises(HeadraceError, match="`Old = NewName`"):
        codec_of(module.New).decode(data)
    module.Old = module.New
    assert type(codec_of(module.New).decode(data)) is module.New
