"""Cron lines and time zones as people write them, turned into the forms that cronsim reads."""

import re
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from headrace_core.flow import checks

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
# Spelled out, because the names in `calendar` follow the locale.
_DAYS = "sunday monday tuesday wednesday thursday friday saturday"
_MONTHS = "january february march april may june july august september october november december"
_CYCLES = (range(60), range(60), range(24), range(1, 32), range(1, 13), range(7))
"""The values of each field, from seconds to days of the week."""


def standard_cron(line: str) -> str:
    """The line without shorthands, names or ranges that wrap around. Mistakes stay, for cronsim to report."""
    if re.match(r"\s*(CRON_)?TZ=", line, re.IGNORECASE):
        raise checks.invalid("cron", line, "a cron line alone, with its zone given as `timezone`")
    line = re.sub(r"\s*,\s*", ",", line.strip().lower())
    if line.startswith("@") and line not in _SHORTHANDS:
        raise checks.invalid("cron", line, f"a cron line, or one of {', '.join(_SHORTHANDS)}")
    fields = _SHORTHANDS.get(line, line).split()
    if len(fields) in (5, 6):
        fields[-2:] = _numbered(fields[-2], _MONTHS.split(), first=1), _numbered(fields[-1], _DAYS.split(), first=0)
        fields = [_unwrapped(field, cycle) for field, cycle in zip(fields, _CYCLES[-len(fields) :], strict=True)]
    return " ".join(fields)


def checked_zone(zone: str | tzinfo) -> tzinfo:
    # A pytz zone keeps one offset through date arithmetic, so its ticks would miss daylight saving. Use its name.
    name = getattr(zone, "zone", None) or zone
    try:
        return name if isinstance(name, tzinfo) else ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError):
        raise checks.invalid("timezone", zone, "an IANA name, such as 'Europe/Paris', or a tzinfo") from None


def portable_zone(zone: str | tzinfo) -> tzinfo:
    """A zone that any process can find by its `zone_name`."""
    checked = checked_zone(zone)
    if not isinstance(checked, ZoneInfo) and (offset := checked.utcoffset(None)) is not None:
        checked = timezone(offset)
    return zone_named(zone_name(checked))


def zone_named(name: str) -> tzinfo:
    if fixed := re.fullmatch(r"UTC([+-])([01]\d):(\d\d)", name):
        return timezone(int(fixed[1] + "1") * timedelta(hours=int(fixed[2]), minutes=int(fixed[3])))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise checks.invalid("timezone", name, "an IANA name that this machine knows, or a fixed offset") from None


def zone_name(zone: tzinfo) -> str:
    """What is stored and shown for a zone. It must be the same in every process, so it has no object's address."""
    return getattr(zone, "key", None) or re.sub(r" object at 0x\w+", "", str(zone))


def _numbered(field: str, names: list[str], first: int) -> str:
    def number(word: re.Match[str]) -> str:
        """Three letters or more will do, as in `Thu`, `Thurs` and `Thursday`."""
        return next((str(n) for n, name in enumerate(names, first) if name.startswith(word[0])), word[0])

    return re.sub("[a-z]{3,}", number, field)


def _unwrapped(field: str, cycle: range) -> str:
    last = 7 if cycle is _CYCLES[-1] else cycle[-1]  # Sunday is both 0 and 7.

    def spelled_out(term: str) -> str:
        span = re.fullmatch(r"(\d\d?)-(\d\d?)(?:/([1-9]\d?))?", term)
        if not span or not cycle.start <= int(span[2]) < int(span[1]) <= last:
            return term
        members = [*range(int(span[1]), cycle.stop), *range(cycle.start, int(span[2]) + 1)]
        return ",".join(map(str, members[:: int(span[3] or 1)]))

    return ",".join(map(spelled_out, field.split(",")))
