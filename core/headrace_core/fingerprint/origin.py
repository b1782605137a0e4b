"""Whose code a module is: the user's, an installed library's, or the standard library's."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from hashlib import sha256
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from headrace_core.failures import OWN_PACKAGES


class Library(NamedTuple):
    name: str
    version: str
    record: Path | None = None
    """The folder in which its installer describes it."""


STDLIB = Library("", "")
_STDLIB_FOLDER = os.path.dirname(os.__file__) + os.sep
_SITES = "site-packages", "dist-packages"
_REQUIREMENT = re.compile(r"""^Requires-Dist: *([\w.-]+)(?:.*\bextra *== *["']([^"']+))?""", re.MULTILINE)
_DEVELOPMENT_EXTRA = re.compile(r"test|dev|doc|lint|typ(e|ing)|mypy|bench|^all$")
"""The extras that hold the tools of a library's authors. `all` often repeats those beside the other extras."""
_exports: dict[str, tuple[int, dict[int, str]]] = {}


def namespace_of(module: object) -> dict[str, Any]:
    """A module's globals, without making a lazy module load itself."""
    found: dict[str, Any] = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    return found


def module_name(namespace: Mapping[str, Any]) -> str:
    """The name that a module would be imported by, even if it runs as the script."""
    name = str(namespace.get("__name__"))
    if name in ("__main__", "__mp_main__") and namespace.get("__file__"):
        return place(namespace).removesuffix(".py").replace("/", ".")
    return name


def place(namespace: Mapping[str, Any]) -> str:
    """A module's file, from its top package down."""
    file = namespace.get("__file__")
    return _place(file) if isinstance(file, str) else str(namespace.get("__name__"))


@cache
def _place(file: str) -> str:
    path = Path(file).absolute()
    root = next((folder for folder in path.parents if not (folder / "__init__.py").exists()), path.parent)
    return path.relative_to(root).as_posix()


def library_of(namespace: Mapping[str, Any]) -> Library | None:
    """None for the user's own code, which is whatever no installer has a record of."""
    name, file = str(namespace.get("__name__")), namespace.get("__file__")
    made_by_hand = not file and namespace.get("__spec__", True) is None
    if made_by_hand and namespace_of(sys.modules.get(name)) is not namespace:
        return None
    return _library(name, file)


def is_users(module: object) -> bool:
    """Whether it was loaded from a file of the user's. Python's own folder holds some that it doesn't list."""
    file = namespace_of(module).get("__file__")
    return isinstance(file, str) and not file.startswith(_STDLIB_FOLDER) and library_of(namespace_of(module)) is None


def library_to_import(name: str) -> Library | None:
    """As `library_of`, by a module's name and without loading it. One that can't be found gives None."""
    top, *rest = name.split(".")
    if loaded := namespace_of(sys.modules.get(top)):
        file, folders = loaded.get("__file__"), loaded.get("__path__")
    elif spec := find_spec(top):
        file, folders = spec.origin if spec.has_location else None, spec.submodule_search_locations
    else:
        return None
    if file or not folders:
        return _library(top, file)
    # A namespace package is shared, so the first real module under it decides.
    for folder in folders:
        path = Path(folder)
        for part in rest:
            path /= part
            for candidate in (path / "__init__.py", *(path.with_name(part + suffix) for suffix in all_suffixes())):
                if candidate.exists():
                    return _library(name, str(candidate))
    return None


@cache
def _library(name: str, file: str | None) -> Library | None:
    top = name.partition(".")[0]
    if top in OWN_PACKAGES:
        return _headrace()
    if top in sys.stdlib_module_names and (not file or file.startswith(_STDLIB_FOLDER) or not file.endswith(".py")):
        return STDLIB
    if not file:
        # Extension modules make submodules that have no file.
        parent = namespace_of(sys.modules.get(top)) if top != name else None
        return library_of(parent) if parent else None
    path = Path(file)
    for folder in path.parents:
        if records := _records(folder):
            return _owner(records, path.relative_to(folder).as_posix())
    return None


@cache
def _headrace() -> Library:
    from importlib.metadata import version

    return Library("headrace", version("headrace"))


@cache
def _records(folder: Path) -> list[Path]:
    """An egg-info anywhere but among installed packages belongs to a checkout."""
    kinds = (".dist-info", ".egg-info") if folder.name in _SITES else ".dist-info"
    try:
        return sorted(folder / name for name in os.listdir(folder) if name.endswith(kinds))
    except OSError:
        return []


def _owner(records: list[Path], file: str) -> Library | None:
    top = re.split(r"[/.]", file)[0]
    for record in sorted(records, key=lambda record: top.lower().strip("_") not in record.name.lower()):
        files = _text(record / "RECORD")
        # System packages come without a list of their files.
        unlisted = not files and record.parent.name in _SITES and top in _text(record / "top_level.txt").split()
        if unlisted or f"\n{file}," in f"\n{files}":
            return _describe(record)
    return None


def requirements(libraries: Iterable[Library], *, optional: bool) -> set[Library]:
    """The installed libraries that these use, directly or not. With `optional`, those of their extras too."""
    found = list(libraries)
    for library in found:
        required = _required(library.record, optional) if library.record else ()
        found += [each for each in required if each not in found]
    return set(found)


@cache
def _required(record: Path, optional: bool) -> list[Library]:
    folders = record.parent, *map(Path, sys.path)
    installed = {_normal(each.stem.partition("-")[0]): each for folder in folders[::-1] for each in _records(folder)}
    names = {
        _normal(name)
        for name, extra in _REQUIREMENT.findall(_metadata(record))
        if not extra or (optional and not _DEVELOPMENT_EXTRA.search(extra))
    }
    return [_describe(installed[name]) for name in sorted(names & installed.keys())]


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _metadata(record: Path) -> str:
    return _text(record / "METADATA") or _text(record / "PKG-INFO")


@cache
def _describe(record: Path) -> Library:
    metadata = _metadata(record)
    headers = dict(reversed(re.findall(r"^(Name|Version): *(\S+)", metadata, re.MULTILINE)))
    version = headers.get("Version", record.name)
    if (record / "direct_url.json").exists():
        # Installed from a folder or a repository, where code changes without a new version.
        lines = _text(record / "RECORD").splitlines()
        content = sorted(line for line in lines if "sha256=" in line and not line.startswith(("..", record.name)))
        version += "+" + sha256("\n".join(content).encode()).hexdigest()
    return Library(headers.get("Name", record.name), version, record)


@lru_cache(maxsize=256)
def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def exported_name(namespace: Mapping[str, Any], value: object) -> str | None:
    """The name under which a library's module holds an object, a public one if there is one."""
    size, names = _exports.get(namespace["__name__"], (0, {}))
    if size != len(namespace):
        ordered = sorted(namespace.items(), key=lambda entry: (entry[0].startswith("_"), entry[0]), reverse=True)
        names = {id(held): name for name, held in ordered if name != "_"}
        _exports[namespace["__name__"]] = len(namespace), names
    name = names.get(id(value))
    return name if name and namespace.get(name) is value else None


def find(module: object, qualname: str) -> object:
    """What a loaded module holds under a dotted name, or None."""
    first, *rest = qualname.split(".")
    found = namespace_of(sys.modules.get(module) if isinstance(module, str) else None).get(first)
    for name in rest:
        found = vars(found).get(name) if isinstance(found, type) else None
    return found
