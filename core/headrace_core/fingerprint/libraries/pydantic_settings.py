"""What a pydantic-settings model fills its fields from: the environment, and the files that its config names."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.process import link_environment
from headrace_core.fingerprint.traversal.walk import Walk
from headrace_core.values.introspection.hints import alias_paths

_FILES = "env_file", "json_file", "toml_file", "yaml_file"
_EXPANDED = re.compile(rb"\$\{([^}:\0]+)")


def link_settings(walk: Walk, vertex: Vertex, model: Any) -> None:
    """A settings model is one with an `env_prefix`."""
    config = getattr(model, "model_config", {})
    if "env_prefix" not in config:
        return
    names = set()
    for name, field in model.__pydantic_fields__.items():
        for spelling in (name, *(path[0] for path in alias_paths(field.validation_alias))):
            names |= {spelling.lower(), f"{config['env_prefix']}{spelling}".lower()}
    delimiter = config.get("env_nested_delimiter")
    nested = tuple(name + delimiter.lower() for name in names) if delimiter else ()

    def read() -> object:
        keys = (key for key in os.environ if key.lower() in names or key.lower().startswith(nested))
        return [(key, os.environ[key]) for key in sorted(keys) if key not in walk.ignore]

    link_environment(walk, vertex, f"the environment of {vertex.name}", read)
    for path, digest in _sources(config, names):
        if path.name not in walk.ignore:
            vertex.add(source := Vertex(None, f"settings file `{path.name}`"))
            source.write(walk.watch.result(digest))


def _sources(config: Mapping[str, Any], names: Collection[str]) -> Iterator[tuple[Path, Callable[[], object]]]:
    for option in _FILES:
        for path in _paths(config.get(option)):
            yield path, partial(_nearest, path, config.get(f"{option}_depth") or 0)
    if any(option.startswith("pyproject_toml") for option in config):
        yield (path := Path("pyproject.toml")), partial(_nearest, path, config.get("pyproject_toml_depth") or 0)
    for path in _paths(config.get("secrets_dir")):
        yield path, partial(_secrets, path, names)


def _paths(given: Any) -> list[Path]:
    several = given if isinstance(given, Collection) and not isinstance(given, str) else [given]
    return [Path(os.path.expanduser(str(path))) for path in several if path]


def _nearest(path: Path, depth: int) -> bytes | None:
    folders = Path.cwd().parents[:depth] if depth > 0 else ()
    return next(filter(None, map(_digest, [path, *(folder / path for folder in folders)])), None)


def _secrets(folder: Path, names: Collection[str]) -> object:
    """The digests of the secrets that could fill a field. The folder often holds other programs' secrets too."""
    wanted = [entry for entry in folder.glob("*") if any(name in entry.name.lower() for name in names)]
    files = sorted(file for entry in wanted for file in (entry, *entry.rglob("*")))
    return [(file.relative_to(folder).as_posix(), _digest(file)) for file in files]


def _digest(path: Path) -> bytes | None:
    """The digest of a file and of the variables that it expands. A pipe isn't read, since that would empty it."""
    try:
        if not path.is_file():
            return None
        content = path.read_bytes()
    except OSError:
        return None
    expanded = [os.environ.get(os.fsdecode(name)) for name in _EXPANDED.findall(content)]
    return sha256(content + ascii(expanded).encode()).digest()
