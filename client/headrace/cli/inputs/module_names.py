"""The name under which `import` finds a file. It matters because stored values name their classes by module."""

import ast
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path


def import_root(file: Path) -> Path:
    """The folder that a file's dotted name starts from. That is the file's own folder, unless it is in a package.

    A folder is a package if it has an `__init__.py`, or if the file's imports treat it as one.
    """
    root = file.parent
    for package in _packages_implied(file):
        root = min(root, package.parent, key=lambda folder: len(folder.parts))
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root


def module_name(file: Path, root: Path) -> str:
    return ".".join((file.parent if file.stem == "__init__" else file.with_suffix("")).relative_to(root).parts)


def _packages_implied(file: Path) -> Iterator[Path]:
    """The folders that are imported as packages, by the file or by the neighbours that it imports in that way."""
    files, relative = [file], False
    for each in files:
        for level, name in sorted(_imports(each), reverse=True):
            parts = name.split(".")
            if 0 < level <= len(each.parents):
                relative, base = True, each.parents[level - 1]
                yield base
            elif package := _enclosing_package(each, parts[0], relative):
                base = package.parent
                yield package
            else:
                continue
            for depth in range(len(parts) + 1):
                place = base.joinpath(*parts[:depth])
                sources = (place / "__init__.py", place.parent / f"{place.name}.py")
                files += [source for source in sources if source.is_file() and source not in files]


def _enclosing_package(file: Path, name: str, relative: bool) -> Path | None:
    """The folder above `file` that `import name` must mean. A file that loads as a lone module is left as one."""
    folder = next((folder for folder in file.parents if name and folder.name == name), None)
    if folder is None or (file.parent / name).is_dir() or (file.parent / f"{name}.py").is_file():
        return None
    spec = find_spec(name)
    return folder if spec is None or (relative and str(folder) in (spec.submodule_search_locations or ())) else None


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """How many dots lead each imported name, and the rest of it. Imports inside functions count too."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # Importing it will report this.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, ".".join(filter(None, [node.module, alias.name]))) for alias in node.names)
