"""The user's classes that one codec knows, by class for encoding and by name for decoding."""

import sys
import threading
from collections.abc import Callable
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from headrace_core.errors import Failure, HeadraceError
from headrace_core.lazy_annotations import annotations_of
from headrace_core.values.encoding.shapes import LibraryShape, Shape, shape_of
from headrace_core.values.introspection.class_names import class_name, generic_origin, imported_class, lookup, same_file
from headrace_core.values.introspection.hints import bare, class_of, declared_fields
from headrace_core.values.libraries.formats import format_named
from headrace_core.values.wire import MAX_DEPTH, PLAIN, Kind, tag

Convert = Callable[[Any], Any]


class RegisteredShape(Shape):
    kind = Kind.REGISTERED

    def __init__(self, cls: type, encode: Convert, decode: Convert) -> None:
        super().__init__(cls)
        self._encode, self._decode = encode, decode

    def lower(self, value: Any) -> Any:
        return self._encode(value)

    def build(self, payload: Any) -> Any:
        try:
            return self._decode(payload)
        except Exception as error:
            what = f"made the `decode` given to `app.codec` raise {type(error).__name__}"
            raise self.changed(what, "Make `decode` accept what `encode` gave") from error


class TypeRegistry:
    """Reads take no lock: each table changes by single assignments, made under the lock."""

    def __init__(self) -> None:
        self.registered: dict[type, tuple[Convert, Convert]] = {}
        self.shapes: dict[type, Shape] = {}
        self._named: dict[tuple[int, str], Shape] = {}
        self._lock = threading.RLock()
        self.shape(Failure)

    def register(self, cls: type, encode: Convert, decode: Convert) -> None:
        with self._lock:
            if not isinstance(cls, type) or not callable(encode) or not callable(decode):
                problem = f"takes a class and two functions, not {cls!r}, {encode!r} and {decode!r}"
            elif cls in PLAIN:
                problem = f"can't change how {cls.__name__} is stored. Register a class of your own that holds it"
            elif cls in self.registered:
                problem = f"was already given {class_name(cls)}. A type has one codec: remove one of the calls"
            else:
                self._add(RegisteredShape(cls, encode, decode))
                self.registered[cls] = (encode, decode)
                return
        raise HeadraceError("invalid_declaration", f"`app.codec` {problem}.")

    def shape(self, cls: type) -> Shape | None:
        """How `cls` is stored, learning it if it is new."""
        if (shape := self.shapes.get(cls)) is not None:
            return shape
        with self._lock:
            if cls not in self.shapes and (shape := shape_of(cls)) is not None:
                if shape.kind is Kind.LIBRARY:  # several classes may have one format, and so one shape
                    self.shapes[cls] = self._named.setdefault((shape.kind, shape.name), shape)
                else:
                    self._add(shape)
            return self.shapes.get(cls)

    def stand_in(self, cls: type, name: str) -> None:
        """Store `cls` as the class of that name, which this process may lack."""
        if (shape := shape_of(cls)) is not None:
            shape.name, shape.tag = name, tag(shape.kind, name.encode())
            self.shapes[cls] = self._named[shape.kind, name] = shape

    def _add(self, shape: Shape) -> None:
        key = (shape.kind, shape.name)
        old = self._named.get(key)
        if old is None or _redefines(shape.cls, old.cls):
            self._named[key] = shape
        # If the modules differ, one file was both run as a script and imported, and the first class keeps the name.
        elif old.cls is not shape.cls and old.cls.__module__ == shape.cls.__module__:
            raise HeadraceError(
                "ambiguous_type",
                f"Two different classes are named {shape.name}, and a stored value gives only its class's name. "
                "Define the class once, at the top of a module, or give each its own `__qualname__`.",
                {"type": shape.name},
            )
        self.shapes[shape.cls] = shape

    def learn(self, annotation: Any) -> None:
        seen: list[Any] = []
        pending = [(annotation, 0)]
        while pending:
            written, depth = pending.pop()
            current = bare(written)
            if current in seen or depth > MAX_DEPTH:
                continue
            seen.append(current)
            inner = list(get_args(current))
            if get_origin(current) is Literal:
                inner = [type(member) for member in inner if isinstance(member, Enum)]
            elif (cls := class_of(current)) is not None and cls not in self.registered:
                self.shape(cls)
                inner += (declared_fields(current) or {}).values()
                inner += _private_annotations(cls)
            pending += [(member, depth + 1) for member in inner]

    def find(self, kind: int, name: str) -> Shape | None:
        if (shape := self._named.get((kind, name))) is not None:
            return shape
        if kind == Kind.LIBRARY:
            return self._library_shape(name)
        if (shape := self._learned_elsewhere(kind, name)) is not None:
            return shape
        if kind == Kind.REGISTERED:  # The name may now be an alias of a class that has a codec.
            return self.shapes[cls] if (cls := imported_class(name)) in self.registered else None
        origin, bracket, _ = name.partition("[")
        if bracket and (generic := self.find(kind, origin)) is not None:
            # Where this process never made `Box[int]`, a plain `Box` is equal to it.
            cls = next((made for made in generic.cls.__subclasses__() if class_name(made) == name), generic.cls)
        else:
            cls = imported_class(name)
        shape = None if cls is None else shape_of(cls)
        if shape is None or shape.kind != kind:
            return None
        self.shape(shape.cls)
        return shape

    def _library_shape(self, name: str) -> Shape | None:
        """It stays out of `shapes`, where a user's codec for the same class must go on winning."""
        try:
            known = format_named(name)
        except ImportError:
            return None
        return self._named.setdefault((Kind.LIBRARY, name), LibraryShape(known)) if known else None

    def _learned_elsewhere(self, kind: int, name: str) -> Shape | None:
        """The one known class with this qualified name whose module may be the same file, imported another way."""
        module, _, qualname = name.partition(":")
        if lookup(module, qualname) is not None:
            return None
        found = [
            shape
            for (other_kind, other), shape in list(self._named.items())
            if other_kind == kind and other.partition(":")[2] == qualname and same_file(other.partition(":")[0], module)
        ]
        return found[0] if len(found) == 1 else None


def _private_annotations(cls: type) -> list[Any]:
    private = getattr(cls, "__private_attributes__", ())
    return [hint for name, hint in annotations_of(cls).items() if name in private] if private else []


def _redefines(new: type, old: type) -> bool:
    """Whether `new` has taken the place of `old` in their module, as when a notebook's cell runs again."""
    if generic_origin(new) is not None:
        arguments = vars(new)["__pydantic_generic_metadata__"]["args"]
        return all("<locals>" not in class_name(cls) for cls in (new, *arguments) if isinstance(cls, type))
    if new.__module__ != old.__module__ or lookup(new.__module__, new.__qualname__) is not new:
        return False
    return not any(bound is old for name, bound in list(vars(sys.modules[new.__module__]).items()) if name[:1] != "_")
