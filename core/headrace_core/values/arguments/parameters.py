"""Comparing the arguments of two calls. The answer is the same with and without the app's code."""

from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from headrace_core.errors import HeadraceError
from headrace_core.values.arguments.normal_form import Normalizer
from headrace_core.values.arguments.outlines import Outliner
from headrace_core.values.arguments.stand_ins import NeedsCode, StandIns
from headrace_core.values.checking.checker import Checker
from headrace_core.values.encoding.canonical_form import canonical
from headrace_core.values.encoding.codec import Codec
from headrace_core.values.encoding.shapes import Shape
from headrace_core.values.encoding.standard import LOWERINGS
from headrace_core.values.wire import POSITIONAL

_NONE = sha256(canonical(None)).digest()


class Payload(NamedTuple):
    chosen: dict[str, Any]
    """The arguments that differ from their defaults. Ids come from these, so a new parameter changes none."""
    whole: dict[str, Any]
    """The arguments and the defaults, so that two calls differ if a default changed between them."""
    given: dict[str, Any]
    codec: Codec


class Parameters:
    def __init__(self, checkers: Mapping[str, Checker], codec: Codec, defaults: Mapping[str, Any]) -> None:
        self._checkers = checkers
        self._codec = codec
        self._normalizer = Normalizer(codec.registry)
        digests = {name: self._digest(self.normal(name, value)) for name, value in defaults.items()}
        self._defaults = {name: digest for name, digest in digests.items() if digest}

    def normal(self, name: str, value: Any) -> Any:
        try:
            return self._normalizer.of(self._checkers[name].rule, value) if name in self._checkers else value
        except RecursionError:  # `canonical` refuses it later, with a better message
            return value

    def payload(self, arguments: Mapping[str, Any]) -> Payload:
        chosen, given, defaults = {}, {}, self._defaults
        for name, value in arguments.items():
            if name == POSITIONAL:
                continue
            normal = given[name] = self.normal(name, value)
            if name not in defaults or defaults[name] != self._digest(normal):
                chosen[name] = normal
        taken = {f"{name}=": digest for name, digest in defaults.items() if name not in chosen and digest != _NONE}
        whole = chosen | taken if taken or len(chosen) < len(given) else given
        return Payload(chosen, whole, given, self._codec)

    def published(self) -> bytes:
        """What a scheduler publishes, from which a client without the code makes `RemoteParameters`."""
        outliner, registered = Outliner(self._codec), self._codec.registered
        types = {name: outliner.of(checker.annotation) for name, checker in self._checkers.items()}
        custom = {cls.__qualname__: LOWERINGS[cls][0] if cls in LOWERINGS else b"" for cls in registered}
        return Codec().encode([types, outliner.classes, self._defaults, custom])

    def _digest(self, normal: Any) -> bytes:
        with suppress(HeadraceError):
            return sha256(canonical(normal, codec=self._codec)).digest()
        return b""


class RemoteParameters(Parameters):
    """Reads arguments as the scheduler will, or raises `NeedsCode`."""

    def __init__(self, published: bytes) -> None:
        types, classes, defaults, self._custom = Codec().decode(published)[:4]
        self._stand_ins = StandIns(classes)
        checkers = {name: Checker(self._stand_ins.of(outline)) for name, outline in types.items()}
        super().__init__(checkers, self._stand_ins.codec, {})
        self._defaults = defaults

    def encoded(self, value: Any) -> bytes:
        """Raises `NeedsCode` if the app would store any part of the value by a codec of its own."""
        met: set[Shape] = set()
        data = Codec().encode(value, met=met)
        names = {shape.cls.__qualname__ for shape in met}
        for name, start in self._custom.items():
            if name in names or (start and start in data):
                raise NeedsCode(name)
        return data

    def read(self, name: str, value: Any) -> Any:
        return self._checkers[name].coerce(self._stand_ins.decode(self.encoded(value)), f"argument {name!r}")

    def payload(self, arguments: Mapping[str, Any]) -> Payload:
        return super().payload({name: self.read(name, value) for name, value in arguments.items()})

    def meant(self, name: str, text: str, readings: list[Any]) -> Any:
        """Picks the reading of a command line's text that the app's code would arrive at, or else the first."""
        with suppress(HeadraceError, NeedsCode, KeyError):
            wanted = self._digest(self._checkers[name].parse(text))
            for reading in readings:
                with suppress(HeadraceError):
                    if self._digest(self.read(name, reading)) == wanted:
                        return reading
        return readings[0]
