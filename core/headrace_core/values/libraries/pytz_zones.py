"""pytz's zones. A localized datetime holds one of a zone's several offsets, and keeps that one."""

from datetime import timedelta
from typing import Any

import pytz

from headrace_core.values.libraries.formats import Format


def _lower_zone(zone: Any) -> list[Any]:
    """Its name and, if it has several offsets, this one's. pytz shows them only through `__reduce__`."""
    return list(zone.__reduce__()[1])


FORMATS = [
    Format("pytz:UTC", type(pytz.UTC), lambda _: None, lambda _: pytz.UTC),
    Format(
        "pytz:FixedOffset",
        type(pytz.FixedOffset(1)),
        lambda zone: zone.utcoffset(None) / timedelta(minutes=1),
        lambda minutes: pytz.FixedOffset(int(minutes) if minutes.is_integer() else minutes),
    ),
    # Despite its name, `unpickler` only looks a zone up.
    Format("pytz:zone", pytz.tzinfo.BaseTzInfo, _lower_zone, lambda parts: pytz.tzinfo.unpickler(*parts), family=True),
]
