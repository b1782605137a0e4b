"""The library functions that are known to load code by name. Text that reaches any other is seen by `references`."""

from types import FunctionType

BY_NAME = {
    ("pkgutil", "resolve_name"),
    ("pydoc", "locate"),
    ("django", "import_string"),
    ("werkzeug", "import_string"),
    ("uvicorn", "import_from_string"),
    ("kombu", "symbol_by_name"),
    ("tornado", "import_object"),
    ("scrapy", "load_object"),
}
"""By top package. The first argument is a dotted name, which can be followed if it is a constant."""

LOADERS = {
    *BY_NAME,
    *(("importlib", name) for name in ("import_module", "reload", "spec_from_file_location", "module_from_spec")),
    *(("_frozen_importlib_external", name) for name in ("spec_from_file_location", "SourceFileLoader")),
    ("_frozen_importlib", "module_from_spec"),
    *((package, "entry_points") for package in ("importlib", "importlib_metadata")),
    *((package, "EntryPoint") for package in ("importlib", "importlib_metadata", "pkg_resources")),
    *(("pkg_resources", name) for name in ("iter_entry_points", "load_entry_point")),
    *(("runpy", name) for name in ("run_module", "run_path")),
    ("importlib", "SourceFileLoader"),
    ("pydantic", "ImportString"),
}
LOADER_NAMES = frozenset({"__import__", "modules", "sys.modules", *(name for _, name in LOADERS)})


def as_loader(value: object) -> tuple[str, str] | None:
    if not issubclass(type(value), FunctionType | type):
        return None
    key = str(value.__module__).partition(".")[0], getattr(value, "__name__", "")
    return key if key in LOADERS else None
