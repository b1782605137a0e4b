"""Key material as digests: the parts that every key derivation shares."""

from enum import Enum
from typing import Any

from msgspec.msgpack import encode as pack

from headrace_core.errors import HeadraceError
from headrace_core.plan.files.filesets import NO_EFFECTS, Declared, Effects, Glob, Tree, checked_effects
from headrace_core.plan.hashing import FORMAT_VERSION, tagged_digest
from headrace_core.plan.model.drafts import TIERS, Digested, Literal, Material, Pending, Ref
from headrace_core.values import MISSING, Codec, canonical

PLAIN_CODEC = Codec()
"""For callers with no types of their own to teach."""

_MISSING_DIGEST = tagged_digest("missing", ())


def value_digest(value: Any, codec: Codec) -> bytes:
    """Tells apart whatever an action could: types, and the order of dicts."""
    if type(value) is Digested:
        return bytes.fromhex(value.digest)
    return _MISSING_DIGEST if value is MISSING else tagged_digest("value", (codec.encode(value),))


def declaration_digest(value: Any, where: str) -> bytes:
    if type(value) is Digested:
        return bytes.fromhex(value.digest)
    return tagged_digest("declaration", (canonical(value, where=where),))


def path_bytes(path: Any, codec: Codec) -> bytes:
    return codec.encode(tuple(path)) if path else b""


def material_digest(material: Material, effects: Effects | None = None) -> bytes:
    """All of the material but its inputs. `effects`, already checked, replace its own."""
    header = (
        material.version,
        material.tier,
        material.nondeterministic,
        sorted(set(material.layers)),
        sorted(set(material.capabilities)),
    )
    if effects is None and isinstance(material.effects, Effects):
        effects = checked_effects(material.effects)
    if effects is None:
        files = b"O" + declaration_digest(material.effects, "effects")
    else:
        files = b"" if effects is NO_EFFECTS else b"F" + _effects_bytes(effects)
    placement = b"" if material.placement is None else declaration_digest(material.placement, "placement")
    return tagged_digest("material", (pack(header), declaration_digest(material.body, "body"), files, placement))


def _effects_bytes(effects: Effects) -> bytes:
    reads, writes = list(map(_entry_form, effects.reads)), list(map(_entry_form, effects.writes))
    return pack((reads, writes, effects.removes, effects.boundary))


def _entry_form(entry: Declared) -> object:
    if isinstance(entry, Glob):
        return "glob", entry.include, entry.exclude
    return ("tree", entry.path) if isinstance(entry, Tree) else entry


def is_text(value: object) -> bool:
    """A str that can be stored: plain or an enum's member, with no lone surrogate."""
    if type(value) is str or (isinstance(value, str) and isinstance(value, Enum)):
        return value.isascii() or not any("\ud800" <= char <= "\udfff" for char in value)
    return False


def check_material(material: Material) -> None:
    if not isinstance(material, Material):
        raise invalid_field("material", material, "a Material")
    if type(material.version) is not int or material.version != FORMAT_VERSION:
        raise invalid_field("material's version", material.version, f"{FORMAT_VERSION}, which this release reads")
    if material.tier not in TIERS:
        raise invalid_field("tier", material.tier, f"one of {TIERS}")
    if type(material.nondeterministic) is not bool:
        raise invalid_field("nondeterministic flag", material.nondeterministic, "True or False")
    for label in (*material.layers, *material.capabilities):
        if not is_text(label):
            raise invalid_field("layer or capability", label, "a str")
    for item in material.inputs:
        if not isinstance(item, Literal | Ref | Pending):
            raise invalid_field("input", item, "a Literal, a Ref or a Pending")
        if not isinstance(item, Literal) and not isinstance(item.node_id, str):
            raise invalid_field("id in a Ref or Pending", item.node_id, "a str")
        if not isinstance(item, Pending) and not is_text(item.name):
            raise invalid_field("name of an input", item.name, "a str")


def invalid_field(field: str, value: object, rule: str) -> HeadraceError:
    shown = "a huge int" if isinstance(value, int) and value.bit_length() > 256 else f"{value!r:.200}"
    return HeadraceError("invalid_node", f"The {field} is {shown}. It must be {rule}.", {"field": field})
