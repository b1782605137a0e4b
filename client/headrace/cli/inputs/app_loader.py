"""From the value of `-A` to an app."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from headrace.app import App
from headrace.cli.inputs.module_names import import_root, module_name
from headrace_core.errors import HeadraceError

_PACKAGES = ("headrace", "headrace_core", "importlib", "contextlib")


def split_path(path: str) -> tuple[str, str, bool]:
    """The file or module, the attribute after any colon, and whether it is a file."""
    target, _, attribute = path.rpartition(":")
    if not target or not attribute.isidentifier():
        target, attribute = path, ""
    return target, attribute, target.endswith(".py") or os.sep in target


def load_app(path: str) -> App:
    target, attribute, is_file = split_path(path)
    app = _app_in(_load(target, is_file), target, attribute)
    with _blaming(target):
        app._load()
    return app


def _app_in(module: ModuleType, target: str, attribute: str) -> App:
    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    with _blaming(target):  # A module's `__getattr__` may make its app on demand.
        if not apps and isinstance(made := getattr(module, attribute or "app", None), App):
            return made
    if attribute in apps:
        return apps[attribute]
    if not attribute and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    if not apps and not attribute and (made := _app_of_broker()):
        return made
    if not apps:
        raise _refusal(f'{target} has no app. Make one at its top level: app = headrace.App("name")')
    problem = f"no app called {attribute!r}" if attribute else "several apps"
    raise _refusal(f"{target} has {problem}. Use {' or '.join(f'-A {target}:{name}' for name in apps)}")


def _app_of_broker() -> App | None:
    """A module of Dramatiq actors needn't name its app: it is enough that it has set a broker."""
    broker = getattr(sys.modules.get("dramatiq.broker"), "global_broker", None)
    return app if isinstance(app := getattr(broker, "app", None), App) else None


def _load(target: str, is_file: bool) -> ModuleType:
    if is_file and not os.path.isfile(target):
        raise _refusal(f"There is no file {target!r}. -A takes a Python file or a module, as in -A app.py")
    if not is_file and not all(part.isidentifier() for part in target.split(".")):
        raise _refusal(f"{target!r} is neither a file nor a module. Write -A app.py or -A package.module:app")
    with _blaming(target):
        return _import_file(Path(target).resolve()) if is_file else _import_from(Path.cwd(), target)


@contextmanager
def _blaming(target: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{target}.".startswith(f"{error.name}."):
            raise _refusal(f"There is no module {target!r}, installed or in {Path.cwd()}. Check -A.") from None
        code = error.code if isinstance(error, HeadraceError) else "invalid_app"
        raise HeadraceError(code, f"Can't load {target}:\n{their_lines(error)}") from None


def their_lines(error: BaseException) -> str:
    """An exception with only the frames that its author can edit."""
    lines = traceback.StackSummary.extract(
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _PACKAGES
    ).format()
    ending = [error.message] if isinstance(error, HeadraceError) else traceback.format_exception_only(error)
    return "".join([*lines, *ending]).rstrip()


def _import_from(folder: Path, name: str) -> ModuleType:
    _search_first(folder)
    return importlib.import_module(name)


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))


def _import_file(file: Path) -> ModuleType:
    folder = import_root(file)
    name = module_name(file, folder)
    if folder != file.parent:
        return _import_from_package(file, folder, name)
    if loaded := sys.modules.get(name):
        if getattr(loaded, "__file__", None) != str(file):
            raise _refusal(f"Python already has a module called {name!r}. Give the file another name.")
        return loaded
    _search_first(folder)
    loader = _FromSource(name, str(file))
    spec = spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _import_from_package(file: Path, root: Path, name: str) -> ModuleType:
    _search_first(root)
    top = file.relative_to(root).parts[0]
    spec = None if "." in top else find_spec(top)
    if spec is None or str(root / top) not in (spec.submodule_search_locations or ()):
        fix = "Give the folder another name." if spec else "Give the folder a name without a dot."
        raise _refusal(f"`import {top}` doesn't lead to the folder {str(root / top)!r}. {fix}")
    if not (file.parent / "__init__.py").is_file():  # It may import its neighbours as a lone file does, too.
        sys.path.append(str(file.parent))
    return importlib.import_module(name)


class _FromSource(SourceFileLoader):
    """Cached bytecode misses an edit that keeps the file's size and falls within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _refusal(message: str) -> HeadraceError:
    return HeadraceError("invalid_app", message)
