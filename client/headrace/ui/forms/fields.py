"""The fields of a form. Each turns a value into what its inputs hold, and what they hold into a value."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from headrace_core.values.numerals import load_json, numeral

Typed = Mapping[str, str]
"""What a form's inputs hold, by their names."""
Path = tuple[str | int, ...]
Mistakes = dict[str, str]
"""What is wrong, by the name of the field."""

ABSENT: Any = object()
MOST_ROWS = 200
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


@dataclass(kw_only=True)
class Field:
    name: str
    """The input's name. It is made of positions, since a property's name may be any text."""
    label: str
    control: str = ""
    required: bool = True
    nullable: bool = False
    hint: str = ""
    """Its description and its rules."""
    default: Any = ABSENT

    @property
    def needs_input(self) -> bool:
        return self.required and not self.nullable

    def blank(self) -> dict[str, str]:
        """What its inputs hold at first."""
        return self.holding(self.default)

    def holding(self, value: Any) -> dict[str, str]:
        raise NotImplementedError

    def read(self, typed: Typed, mistakes: Mistakes) -> Any:
        """Gives `ABSENT` to leave the value to its default, or after noting a mistake."""
        raise NotImplementedError

    def parts(self, typed: Typed) -> Sequence[tuple[Path, "Field"]]:
        """The fields directly inside it, each after the steps that lead to its part of the value."""
        return ()

    def walk(self, typed: Typed, path: Path = ()) -> Iterator[tuple[Path, "Field"]]:
        yield path, self
        for steps, part in self.parts(typed):
            yield from part.walk(typed, (*path, *steps))


@dataclass(kw_only=True)
class Input(Field):
    """`control` is `text`, `password`, `date`, `number`, `choice` or `json`."""

    example: str = ""
    choices: dict[str, str] = field(default_factory=dict)
    """The label of each, by its JSON."""

    def holding(self, value: Any) -> dict[str, str]:
        if value is ABSENT or value is None:
            return {self.name: ""}
        as_text = isinstance(value, str) and self.control not in ("choice", "json")
        return {self.name: value if as_text else json.dumps(value, ensure_ascii=False)}

    def read(self, typed: Typed, mistakes: Mistakes) -> Any:
        if self.name not in typed and not self.required:
            return ABSENT
        text = typed.get(self.name, "")
        if self.control in ("text", "password") and text:
            return text
        if not text.strip():
            return self._empty(mistakes)
        try:
            return self._parsed(text.strip())
        except (ValueError, RecursionError) as error:
            advice = "Give a number, such as 12 or 12.5" if self.control == "number" else f"Give JSON ({error})"
            mistakes[self.name] = f"{self.label} is {text!r:.40}. {advice}."
            return ABSENT

    def _empty(self, mistakes: Mistakes) -> Any:
        """The value of an empty input. If it had shown a default, the person cleared it, so the default isn't used."""
        emptied = bool(self.blank()[self.name]) and self.control != "password"
        if not (self.required or emptied):
            return ABSENT
        if self.nullable:
            return None
        if self.control == "text":
            return ""
        mistakes[self.name] = f"{self.label} is empty. Give it a value."
        return ABSENT

    def _parsed(self, text: str) -> Any:
        if self.control == "date":
            return text
        if self.control != "number":
            return load_json(text)
        if not _NUMBER.fullmatch(text):
            raise ValueError(text)
        return int(text) if text.lstrip("+-").isdigit() else numeral(text)


@dataclass(kw_only=True)
class Group(Field):
    """A model, whose members have names, or a tuple, whose members have positions."""

    control: str = "group"
    members: dict[Any, Field]
    is_tuple: bool = False

    def holding(self, value: Any) -> dict[str, str]:
        given = dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else {}
        held: dict[str, str] = {}
        for key, member in self.members.items():
            held |= member.holding(given[key]) if key in given else member.blank()
        return held

    def read(self, typed: Typed, mistakes: Mistakes) -> Any:
        read = {key: member.read(typed, mistakes) for key, member in self.members.items()}
        values = {key: value for key, value in read.items() if value is not ABSENT}
        return list(values.values()) if self.is_tuple else values

    def parts(self, typed: Typed) -> Sequence[tuple[Path, Field]]:
        return [((key,), member) for key, member in self.members.items()]


@dataclass(kw_only=True)
class Rows(Field):
    """What a person adds and removes: a list's items, a dict's entries, or the one model that may be left out.

    A hidden input says that a row is there. Rows keep their numbers when others go, so a browser can keep their inputs.
    """

    MARK: ClassVar = "#"
    control: str = "rows"
    shape: Literal["list", "dict", "optional"]
    row: Callable[[str], Field]
    """Makes a row from its name. That is put off until there is one, since a model may refer to itself."""
    least: int = 0
    most: int = MOST_ROWS

    def rows(self, typed: Typed) -> list[Field]:
        marks = (re.fullmatch(rf"{re.escape(self.name)}\.(\d{{1,6}}){self.MARK}", name) for name in typed)
        numbers = sorted(int(mark[1]) for mark in marks if mark)
        return [self.row(f"{self.name}.{number}") for number in numbers]

    def another(self, typed: Typed) -> dict[str, str]:
        """What the inputs of one more row hold."""
        rows = self.rows(typed)
        number = int(rows[-1].name.rpartition(".")[2]) + 1 if rows else 0
        return self._row_holding(number, ABSENT) if len(rows) < self.most else {}

    def holding(self, value: Any) -> dict[str, str]:
        if value is ABSENT or value is None:
            items = [ABSENT] * min(self.least if self.needs_input else 0, self.most)
        elif self.shape == "optional":
            items = [value]
        else:
            items = list(map(list, value.items())) if isinstance(value, dict) else list(value)
        return {name: text for each in enumerate(items) for name, text in self._row_holding(*each).items()}

    def read(self, typed: Typed, mistakes: Mistakes) -> Any:
        rows = self.rows(typed)
        items = [row.read(typed, mistakes) for row in rows]
        if not items and not (self.required or self.blank()):
            return ABSENT
        if self.shape == "optional":
            return items[0] if items else None
        if self.shape == "list" or mistakes:
            return items
        entries = {}
        for row, (key, value) in zip(rows, items, strict=True):
            if key in entries:
                mistakes[row.name] = f"{self.label} has the key {key!r:.40} twice. Remove one."
            entries[key] = value
        return entries

    def parts(self, typed: Typed) -> Sequence[tuple[Path, Field]]:
        rows = self.rows(typed)
        if self.shape == "dict":
            return [((typed.get(f"{row.name}.0", ""),), part) for row in rows for _, part in row.parts(typed)]
        return [((place,) if self.shape == "list" else (), row) for place, row in enumerate(rows)]

    def _row_holding(self, number: int, value: Any) -> dict[str, str]:
        row = self.row(f"{self.name}.{number}")
        return {row.name + self.MARK: "", **row.holding(value)}
