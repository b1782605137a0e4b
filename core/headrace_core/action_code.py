"""The identity of cached actions in this process: everything in their dispatch keys but arguments and files."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from copy import deepcopy
from functools import partial
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from headrace_core.errors import HeadraceError
from headrace_core.fingerprint import fingerprint
from headrace_core.fingerprint.origin import is_users
from headrace_core.fingerprint.text.references import dotted_names, references
from headrace_core.fingerprint.tracking import UNKNOWN, Taken, Tracked, not_cached
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.registry import Registry
from headrace_core.plan import Environment, Material
from headrace_core.plan.hashing import tagged_hash
from headrace_core.plan.keys import dispatch_base
from headrace_core.records import Code
from headrace_core.values import CODEC_VERSION, canonical
from headrace_core.values.encoding.shapes import Shape

PYTHON_PART = "the Python version"


class ActionCode(Tracked):
    """The fingerprint of one action, and of the classes that it meets only in its arguments and results.

    Each such class has a fingerprint of its own, under a label that means the same in every process.
    """

    def __init__(self, action: Action[..., Any], *, quiet: bool = False) -> None:
        self._declared = action
        self._classes: dict[type, Tracked] = {}
        self.imported: defaultdict[str, set[str]] = defaultdict(set)
        """By fingerprint, the modules that were first imported during an attempt. Other attempts find them loaded
        and leave no trace of using them, so they count against every attempt from then on."""
        self._unfollowed = ""
        self._warned = False
        ignore = action.cache.ignore if action.cache else ()
        super().__init__(action.name, self._take_action, ignore, action.app.values.registered, quiet)

    def beyond(self, met: Iterable[Shape]) -> dict[str, Tracked]:
        """By label, those of the classes in some values that the action's own fingerprint doesn't cover."""
        prints = self.taken.prints
        return {
            f"{self._action}\n{shape.kind:d}\n{shape.name}": self.tracked(shape.cls)
            for shape in met
            if not any(shape.cls in each.classes for each in prints)
        }

    def texts_among(self, values: Iterable[object]) -> list[str]:
        """The strings among an attempt's arguments that could name code, or a global for a library to look up."""
        if any(each.frames for each in self.taken.prints):
            return [each for each in values if type(each) is str]
        return dotted_names(values)

    def outside(self, code: Code, texts: Collection[str], classes: Iterable[Tracked]) -> str:
        """Why an attempt may have run code that no fingerprint covers, or nothing. `texts` are from its arguments."""
        imported = self.imported[code.fingerprint]
        if not (imported or texts or self._unfollowed):
            return ""
        prints = [taken for each in (self, *classes) for taken in each.taken.prints]
        loaded = [name for name in sorted(imported) if name in sys.modules]
        own = [name for name in loaded if is_users(sys.modules.get(name)) and name not in self._ignore]
        if own and not any(each.loads_freely for each in prints):
            self._unfollowed = f"a library loaded your module `{own[0]}` for it, which the cache can't follow."
        imported.difference_update(loaded)
        found = [each for each in references(set(dotted_names(texts)) - self._ignore) if each.names_a_member]
        named = [each.text for each in found if not any(taken.covers(each) for taken in prints)]
        named += [name for each in prints for name in each.uncovered_globals(texts) if name not in self._ignore]
        if not (self._unfollowed or named):
            return ""
        why = self._unfollowed or f"an argument names `{named[0]}`, which is outside its fingerprint."
        why += " Refer to it in the action, importing it if need be."
        if not self._warned:
            self._warned = True
            not_cached(self._action, why)
        return why

    def tracked(self, cls: type) -> Tracked:
        if cls not in self._classes:
            with self._lock:
                if cls not in self._classes:
                    take = partial(self._take_class, cls)
                    self._classes[cls] = Tracked(self._action, take, self._ignore, self._codecs, self._quiet)
        return self._classes[cls]

    def _take_class(self, cls: type) -> Taken:
        docs = self._reads_docs()
        taken = fingerprint(cls, ignore=self._ignore, codecs=self._codecs, docs=docs)
        code = Code(taken.digest[:32], taken.parts)
        return Taken(code, [taken], lambda: taken.current() and self._reads_docs() == docs)

    def _reads_docs(self) -> bool:
        return any(each.reads_docs for each in self.taken.prints)

    def _take_action(self) -> Taken:
        action, codecs = self._declared, self._codecs
        app, op, known = action.app, action.usage.op, len(codecs)
        declared = deepcopy(app.environment)
        # A declaration has the defaults and the annotations; an implementation may repeat neither.
        functions = dict.fromkeys([action.declaration, action.fn])
        prints = [fingerprint(fn, ignore=self._ignore, codecs=codecs) for fn in functions]
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        body = {"action": op.action, "version": op.version, "code": [each.digest for each in prints]}
        material = Material(body, nondeterministic=op.nondeterministic, capabilities=op.capabilities)
        environment = Environment({"python": python, "codec": CODEC_VERSION, "app": declared})
        settings = {
            "`version`": op.version,
            "`capabilities`": op.capabilities,
            "`nondeterministic`": op.nondeterministic,
            PYTHON_PART: python,
            **{f"environment `{name}`": value for name, value in declared.items()},
        }
        parts = {name: tagged_hash("part", canonical(value))[:12] for name, value in settings.items()}
        for each in prints:
            parts |= {name: parts.get(name, "") + digest for name, digest in each.parts.items()}
        first, last = prints[0].current, prints[-1].current

        def holds() -> bool:
            return first() and (len(prints) == 1 or last()) and len(codecs) == known and app.environment == declared

        return Taken(Code(dispatch_base(material, environment).hex(), parts), prints, holds)


class AppCode:
    """The identities of an app's cached actions, each taken when first asked for."""

    _latest: ClassVar[WeakValueDictionary[int, "AppCode"]] = WeakValueDictionary()

    def __init__(self, app: Registry, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._app = app
        self._actions: dict[str, ActionCode] = {}
        self._latest[id(app)] = self

    @classmethod
    def shared(cls, app: Registry) -> "AppCode":
        """Those of the worker in this process, if there is one."""
        return cls._latest.get(id(app)) or cls(app, quiet=True)

    def get(self, name: str) -> ActionCode | None:
        """`None` unless this process implements the action, and caches it."""
        if (found := self._actions.get(name)) is not None:
            return found
        action = self._app.actions.get(name)
        if action and action.cache and action.implementation:
            return self._actions.setdefault(name, ActionCode(action, quiet=self._quiet))
        return None

    def take_all(self) -> dict[str, ActionCode]:
        return {name: found for name in list(self._app.actions) if (found := self.get(name))}

    def code(self, action: str) -> Code:
        return found.now() if (found := self.get(action)) else UNKNOWN

    def class_digest(self, label: str) -> str | None:
        """`None` if this process doesn't know the class, and empty if the class has no fingerprint."""
        action, kind, name = label.rsplit("\n", 2)
        found = self.get(action)
        try:
            shape = found and self._app.values.registry.find(int(kind), name)
        except HeadraceError:  # two classes have the name
            return ""
        return found.tracked(shape.cls).now().fingerprint if found and shape else None
