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


def standard_cron(line: str) -> str:
    """The line without shorthands, names or ranges that wrap around. Mistakes stay, for cronsim to report."""
    line = line.strip().lower()
    if line.startswith("@") and line not in _SHORTHANDS:
        raise checks.invalid("cron", line, f"a cron line, or one of {', '.join(_SHORTHANDS)}")
    fields = _SHORTHANDS.get(line, line).split()
    if len(fields) >= 5:
        fields[-2:] = _numbered(fields[-2], _MONTHS.split(), first=1), _numbered(fields[-1], _DAYS.split(), first=0)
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
    cycle = list(range(first, first + len(names)))

    def number(word: re.Match[str]) -> str:
        """Three letters or more will do, as in `Thu`, `Thurs` and `Thursday`."""
        return next((str(n) for n, name in enumerate(names, first) if name.startswith(word[0])), word[0])

    def unwrapped(term: str) -> str:
        span = re.fullmatch(r"(\d\d?)-(\d\d?)(?:/([1-9]\d?))?", term)
        if not span or not first <= int(span[2]) < int(span[1]) <= len(names):
            return term
        members = cycle[int(span[1]) - first :] + cycle[: int(span[2]) - first + 1]
        return ",".join(map(str, members[:: int(span[3] or 1)]))

    return ",".join(map(unwrapped, re.sub("[a-z]{3,}", number, field).split(",")))
