"""dateutil's zones. One that was read from the tz database is stored by its name there."""

import os
import re
from typing import Any

from dateutil import tz

from headrace_core.values.libraries.formats import Format


def _named(key: str) -> Any:
    """`gettz` would also open any path that it is given."""
    return tz.gettz(key) if re.fullmatch(r"[\w+-]+(/[\w+-]+)*", key) else None


def _lower_file(zone: Any) -> str:
    path = str(getattr(zone, "key", None) or zone._filename)
    # /etc/localtime is a link into the database.
    for spelling in (path, os.path.realpath(path)):
        key = spelling.rpartition("zoneinfo/")[2]
        if (found := _named(key)) is zone or found == zone:
            return key
    raise ValueError("it was read from a file outside the tz database")


def _build_file(key: str) -> Any:
    if (zone := _named(key)) is None:
        raise ValueError(f"the tz database here has no zone {key!r}")
    return zone


def _lower_rule(zone: Any) -> list[Any]:
    """The zone doesn't keep `posix_offset`, which turns the sign of "UTC+3"."""
    return [zone._s, zone != tz.tzstr(zone._s)]


FORMATS = [
    Format("dateutil:tzutc", tz.tzutc, lambda _: None, lambda _: tz.UTC),
    Format("dateutil:tzlocal", tz.tzlocal, lambda _: None, lambda _: tz.tzlocal()),
    Format("dateutil:tzoffset", tz.tzoffset, lambda z: [z.tzname(None), z.utcoffset(None)], lambda p: tz.tzoffset(*p)),
    Format("dateutil:tzstr", tz.tzstr, _lower_rule, lambda parts: tz.tzstr(*parts)),
    Format("dateutil:tzfile", tz.tzfile, _lower_file, _build_file, family=True),
]
