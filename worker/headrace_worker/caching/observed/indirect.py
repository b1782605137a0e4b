"""The inputs that an attempt wasn't seen to use, and that count only because native code may have been given them."""

import os
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from headrace_worker.caching.observed.naming import folders_above
from headrace_worker.caching.observed.pieces import Destination, Use
from headrace_worker.caching.observed.states import Input, Kind, Location, lists


class IndirectInputs:
    """Its tables are by normalised path. The recording's lock covers it."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._named_by: dict[str, str] = {}
        """What counts only because its folder is named, and what names that. It is for `why`."""
        self.stand_ins: dict[str, list[Input]] = {}
        """What counts only because of a piece of an f-string."""
        self._unseen_calls: list[Destination] = []
        """The calls that are given such a piece, and haven't been seen to use their finished pattern."""

    def add_within_folder(self, inputs: Iterable[Input], named_by: str) -> None:
        self._named_by.update((self._normalised(input.name), named_by) for input in inputs)

    def add_stand_ins(self, inputs: Iterable[Input], calls: list[Destination]) -> None:
        self._unseen_calls = calls
        for input in inputs:
            self.stand_ins.setdefault(self._normalised(input.name), []).append(input)

    def used_pattern(self, use: Use) -> None:
        self._unseen_calls = [call for call in self._unseen_calls if not call.is_seen_in(use)]

    def discard(self, path: str) -> None:
        """It counts for itself after all."""
        if self._named_by or self.stand_ins:
            self._named_by.pop(path := self._normalised(path), None)
            self.stand_ins.pop(path, None)

    def only_named_by(self, input: Input) -> str:
        """What names its folder, if it counts for no other reason."""
        return self._named_by.get(self._normalised(input.name), "") if self._named_by else ""

    def needless(self, seen: Collection[Input]) -> Iterator[Input]:
        """The stand-ins, once every call was seen. What Python listed is needed, since native code may be given it."""
        if not self.stand_ins or self._unseen_calls:
            return
        real, spare = cache(os.path.realpath), {input for inputs in self.stand_ins.values() for input in inputs}
        listings: dict[str, list[Input]] = {}
        for input in seen:
            if input.kind in (Kind.LISTING, Kind.SOME_NAMES) and input not in spare:
                folder = input.name if input.kind is Kind.LISTING else os.path.dirname(input.name)
                listings.setdefault(real(self._location.absolute(folder)), []).append(input)
        for path, inputs in self.stand_ins.items():
            steps = map(os.path.split, [path, *folders_above([path])])
            listed = any(lists(each, name) for folder, name in steps if name for each in listings.get(real(folder), ()))
            yield from (input for input in inputs if input.kind is Kind.MATCHES or not listed)

    def _normalised(self, path: str) -> str:
        return os.path.normpath(self._location.absolute(path))
