"""Depending on the process's environment variables and command line."""

import sys
from collections.abc import Callable

from headrace_core.fingerprint.text.references import dotted_names
from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.walk import Walk


def link_environment(walk: Walk, parent: Vertex, name: str, read: Callable[[], object]) -> None:
    def fill(vertex: Vertex) -> None:
        vertex.write(name, value := walk.watch.result(read))
        walk.dotted.update(dotted_names([value]))
        walk.texts.append([value])

    if "os.environ" not in walk.ignore:
        parent.add(walk.vertex(name, fill, name=name))


def link_arguments(walk: Walk, parent: Vertex) -> None:
    def fill(vertex: Vertex) -> None:
        walk.link(vertex, *walk.watch.result(lambda: list(sys.argv)))

    if not walk.ignores("argv", vars(sys)):
        parent.add(walk.vertex("sys.argv", fill, name="`sys.argv`"))
