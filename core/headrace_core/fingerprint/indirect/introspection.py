"""Docstrings and source text, which count only for code that reads them."""

from functools import partial
from types import FunctionType, ModuleType

from headrace_core.fingerprint.code.source import source_text
from headrace_core.fingerprint.origin import namespace_of, place
from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.walk import Purpose, Walk, defining_namespace

_DOC_READERS = {"__doc__", "getdoc"}
_SOURCE_READERS = {"getsource", "getsourcelines", "findsource", "getcomments"}


def add_sources(walk: Walk, root: Vertex) -> None:
    """If the code reads any source, depend on the text of each file of the user's that the walk has been through."""
    if walk.purpose is not Purpose.CACHE or not walk.mentions & _SOURCE_READERS:
        return
    namespaces = [
        *(fn.__globals__ for fn in walk.met(FunctionType)),
        *map(defining_namespace, walk.classes.values()),
        *map(namespace_of, walk.met(ModuleType)),
    ]
    own = {place(each): each["__file__"] for each in namespaces if each.get("__file__") and not walk.library(each)}
    for name, file in sorted(own.items()):
        root.add(vertex := Vertex(None, f"the source text of {name}"))
        vertex.write(walk.watch.result(partial(source_text, file)))


def add_docstrings(walk: Walk, wanted: bool) -> bool:
    """Add all docstrings if any is read, and otherwise those in schemas. Tells whether any class's may be read."""
    wanted = wanted or bool(walk.mentions & _DOC_READERS)
    quoted = dict.fromkeys(walk.documented if wanted else walk.schemas)
    # Any class can be made into a schema, by a function that nearly always says so in its name.
    called = {*walk.mentions, *(fn.__name__ for fn in walk.met(FunctionType) if walk.library(fn.__globals__))}
    if any("schema" in name.lower() and name.isidentifier() and not name.startswith("_") for name in called):
        quoted |= dict.fromkeys(walk.classes)
        wanted = True
    pending = list(walk.schemas)
    seen = set(pending)
    for vertex in pending:
        for child in vertex.children:
            if child not in seen and (child in walk.classes or child not in walk.documented):
                seen.add(child)
                pending.append(child)
                if child in walk.classes:
                    quoted[child] = None
    for vertex in quoted:
        text = walk.documented[vertex]
        vertex.content.append(walk.atom(_words(text) if walk.portable else text) or b"")
    return wanted


def _words(docs: object) -> object:
    """Python 3.13 began to strip the indentation from docstrings."""
    return tuple(map(_words, docs)) if isinstance(docs, tuple) else " ".join(str(docs).split())
