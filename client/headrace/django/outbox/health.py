"""What `doctor` says of the outbox."""

from collections.abc import Iterator
from typing import Literal

from headrace.django.outbox.outbox import DatabaseOutbox
from headrace.units import counted, duration

Level = Literal["ok", "warning", "problem"]

_STUCK_SECONDS = 60.0
"""Three times as long as the row of a dead process should wait for a sweep."""


def examine(outbox: DatabaseOutbox) -> Iterator[tuple[Level, str]]:
    if why := outbox.why_unusable():
        yield "warning", f"A crash just after a commit could lose its starts, since {why}"
        return
    for table in outbox.tables_in_use():
        try:
            count, age = table.backlog()
            unreadable = table.under_other_keys()
        except Exception as error:
            yield "warning", f"Its rows can't be counted, since {table.explain(error)}"
        else:
            yield _judged(table.alias, count, age, unreadable)


def _judged(alias: str, count: int, age: float, unreadable: int) -> tuple[Level, str]:
    if not count:
        return "ok", f"nothing waits in the database {alias!r}"
    waiting = f"{counted(count, 'start')} unsent in the database {alias!r}, the oldest for {duration(age)}"
    if unreadable:
        fix = "Give every process the key that wrote them, in SECRET_KEY_FALLBACKS."
        detail = f"{waiting}. {counted(unreadable, 'row')} can't be decrypted with these settings. {fix}"
        return "problem" if age > _STUCK_SECONDS else "warning", detail
    if age > _STUCK_SECONDS:
        fix = "Check that workers or schedulers are up and have this SECRET_KEY, and read their logs."
        return "problem", f"{waiting}. {fix}"
    return "ok", waiting
