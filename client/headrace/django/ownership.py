"""Keeps two projects that both have the default `NAME` from running each other's jobs.

The store remembers marks of its project's secret key and database. One that matches is enough, so a project may change
either, and its processes may differ in either.
"""

import hashlib
from contextlib import suppress

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from headrace_broker.batch import Batch
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.errors import HeadraceError

_FIELD = "marks"
_MOST_MARKS = 32
_MARK_BYTES = 4
"""Enough to tell projects apart, and too few to confirm a search for a key."""


def claim(store: Store) -> None:
    """A store that can't be read or written now is left to the next connection, and to the call that needs it."""
    try:
        (stored,) = store.read([names.PROJECT], _FIELD)
    except HeadraceError:
        return
    own, known = _marks(), (stored or b"").split()
    if known and set(own).isdisjoint(known):
        raise HeadraceError(
            "store_of_other_project",
            f'A Django project with another SECRET_KEY and another database already uses the name "django" in '
            f'{store.address}, and they would run each other\'s jobs. Give this one a HEADRACE["NAME"] of its own. If '
            'they are the same project, set HEADRACE["NAME"] to "django".',
        )
    if not set(own) <= set(known):
        batch = Batch()
        batch.puts[names.PROJECT][_FIELD] = b" ".join([*dict.fromkeys(own + known)][:_MOST_MARKS])
        with suppress(HeadraceError):
            store.write(batch)


def _marks() -> list[bytes]:
    database = settings.DATABASES.get("default", {})
    place = [str(database.get(key) or "") for key in ("HOST", "PORT", "NAME")]
    has_database = place[-1] not in ("", ":memory:")
    traits = [" ".join(place) if has_database else getattr(settings, "ROOT_URLCONF", "")]
    with suppress(ImproperlyConfigured):  # The key is empty.
        traits += [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    return [hashlib.blake2b(str(trait).encode(), digest_size=_MARK_BYTES).hexdigest().encode() for trait in traits]
