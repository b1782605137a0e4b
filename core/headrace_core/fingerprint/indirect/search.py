"""Looking for everything that is reached indirectly, until nothing more turns up."""

import sys
from functools import partial

from headrace_core.fingerprint.code.summary import Read
from headrace_core.fingerprint.describe.names import Resolver
from headrace_core.fingerprint.describe.subclasses import link_subclasses
from headrace_core.fingerprint.indirect.patches import link_patches, link_registered
from headrace_core.fingerprint.origin import library_of, namespace_of, requirements
from headrace_core.fingerprint.text.expressions import NameInText, names_in_text
from headrace_core.fingerprint.text.references import references
from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.process import link_arguments
from headrace_core.fingerprint.traversal.walk import Purpose, Walk

_ARGV_READERS = {"parse_args", "parse_known_args", "parse_intermixed_args"}


def add_indirect(walk: Walk, root: Vertex) -> None:
    """What is reached through a library, and not by any name in the code. Each find can lead to more."""
    texts: set[str] = set()
    packages: set[str] = set()
    in_text: dict[Vertex, set[NameInText]] = {}
    while True:
        _add_subclasses(walk)
        if _add_evaluated(walk, in_text):
            continue
        if walk.purpose is Purpose.CACHE:
            walk.packages |= _required_packages(walk)
        new_texts, new_packages = walk.all_dotted() - texts - set(walk.ignore), walk.packages - packages
        if not (new_texts or new_packages):
            break
        texts |= new_texts
        packages |= new_packages
        _add_references(walk, root, new_texts)
        link_patches(walk, root, new_packages)
        walk.finish()
    link_registered(walk, root)
    for name, link in walk.if_mentioned:
        if name in walk.mentions:
            link()
    walk.finish()
    if walk.mentions & _ARGV_READERS:
        link_arguments(walk, root)
    if walk.purpose is Purpose.CACHE:
        for library in sorted(requirements(walk.libraries, optional=True) - walk.libraries):
            walk.link_library(root, library)
    walk.finish()


def _required_packages(walk: Walk) -> set[str]:
    """The loaded packages that the libraries in use depend on, where a patch counts as well."""
    required = requirements(walk.libraries, optional=False) - walk.libraries
    tops = [name for name in list(sys.modules) if "." not in name] if required else []
    return {name for name in tops if library_of(namespace_of(sys.modules.get(name))) in required}


def _add_evaluated(walk: Walk, done: dict[Vertex, set[NameInText]]) -> bool:
    """Look up the names in all text in each function that may evaluate it. Tells whether any were new."""
    if not walk.frames:
        return False
    walk.in_text |= names_in_text(walk.new_texts())
    names = set(walk.in_text)
    fresh = {vertex: new for vertex in walk.frames if (new := names - done.get(vertex, set()))}
    for vertex, new in fresh.items():
        done[vertex] = names
        Resolver(walk, vertex, walk.frames[vertex], vertex.name).read_from_text(new)
    walk.finish()
    return bool(fresh)


def _add_references(walk: Walk, root: Vertex, texts: set[str]) -> None:
    find = partial(references, texts, walk.home)
    for found in walk.watch.gated(sys.modules.__len__, find) if texts else ():
        walk.watch.key(namespace_of(found.module), found.path[0])  # another thread may still be loading it
        if found.names_a_member:
            root.add(vertex := Vertex(None, f"what the text `{found.text}` names"))
            Resolver(walk, vertex, {}, "").follow(found.module, Read(found.text, found.path))


def _add_subclasses(walk: Walk) -> None:
    done = 0
    while "__subclasses__" in walk.mentions and done < len(walk.classes):
        fresh, done = list(walk.classes.items())[done:], len(walk.classes)
        for vertex, cls in fresh:
            link_subclasses(walk, vertex, cls)
        walk.finish()
