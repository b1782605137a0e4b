"""The identity of a cached action in this process: everything in its dispatch keys but its arguments and files."""

import sys
from typing import Any

from headrace_core.fingerprint import fingerprint
from headrace_core.flow.action import Action
from headrace_core.flow.registry import Registry
from headrace_core.plan import Environment, Material, dispatch_base, tagged_hash
from headrace_core.records import Code
from headrace_core.values import CODEC_VERSION, canonical


class ActionCode:
    def __init__(self, action: Action[..., Any]) -> None:
        """Raises `unfingerprintable` if the action uses a global that has no identity."""
        app, op = action.app, action.usage.op
        ignore = action.cache.ignore if action.cache else ()
        # A declaration has the defaults and the annotations; an implementation may repeat neither.
        functions = dict.fromkeys([action.declaration, action.fn])
        self._prints = [fingerprint(fn, ignore=ignore, codecs=app.values.registered) for fn in functions]
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        body = {"action": op.action, "version": op.version, "code": [each.digest for each in self._prints]}
        material = Material(body, nondeterministic=op.nondeterministic, capabilities=op.capabilities)
        environment = Environment({"python": python, "codec": CODEC_VERSION, "app": app.environment})
        settings = {
            "`version`": op.version,
            "`capabilities`": op.capabilities,
            "`nondeterministic`": op.nondeterministic,
            "the Python version": python,
            **{f"environment `{name}`": value for name, value in app.environment.items()},
        }
        parts = {name: tagged_hash("part", canonical(value))[:12] for name, value in settings.items()}
        for each in self._prints:
            parts |= {name: parts.get(name, "") + digest for name, digest in each.parts.items()}
        self.code = Code(dispatch_base(material, environment).hex(), parts)

    def current(self) -> bool:
        """Whether all that the action can reach is still as it was."""
        return all(each.current() for each in self._prints)


def cached_code(app: Registry) -> dict[str, ActionCode]:
    """The identities of the cached actions that this process implements."""
    return {name: ActionCode(action) for name, action in app.actions.items() if action.cache and action.implementation}
