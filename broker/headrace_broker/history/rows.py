"""The rows for a run. Each has the stored bytes encrypted, and beside them plain columns without secrets."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row

from headrace_broker.batch import ORIGIN
from headrace_broker.history.copies import Copy, Values
from headrace_broker.history.database import moment, seconds
from headrace_broker.history.sealing import Keys
from headrace_broker.history.tables import SERVED
from headrace_broker.run_secrets import RunSecrets
from headrace_broker.run_text import RunText, error_text, plain, storable
from headrace_core import names
from headrace_core.errors import Failure, HeadraceError
from headrace_core.failures import failure
from headrace_core.messages import Author, Submission
from headrace_core.packing import pack
from headrace_core.records import HEADER, Header
from headrace_core.records.journal import Entry
from headrace_core.values import Codec
from headrace_core.values.display.masking import STARS, Masker, is_secret, secrets_in

_NO_ERROR = dict.fromkeys(["error_code", "error_type", "error_message"])


class RunRows:
    def __init__(
        self, app: str, origin: Submission, header: Header, entries: Sequence[Entry], secrets: RunSecrets, keys: Keys
    ) -> None:
        self._origin, self._header, self._entries, self._secrets, self._keys = origin, header, entries, secrets, keys
        self._key = {"app": app, "run": origin.run, "created": moment(header.created)}
        self._result = secrets.peek(header.value) if header.value else None
        ending = [Entry(0, 0, "failure", 0, failure=header.failure)] if header.failure else []  # It may be a child's.
        known = secrets.in_journal([*entries, *ending]).union(secrets_in(self._result))
        self._text = RunText(origin, header, secrets, known)
        self._masker = Masker(self._text.secrets.copy)

    def run(self, copy: Copy) -> Values:
        origin, header, why = self._origin, self._header, self._header.failure
        error = self._error(why)
        # A failed attempt's entry says which secrets its message may quote. A run from before the app had a history
        # database has no such entries, so its message is left out.
        if why and why.node and "child" not in why.data and "attempt" not in (header.journal or ()):
            error["error_message"] = None
        shown = why and Failure(why.code, error["error_message"] or "", why.type, bases=why.bases)
        return {
            **self._key,
            "ended": moment(header.ended or header.created),
            "flow": origin.flow,
            "state": SERVED if header.served_by else header.state,
            "rounds": header.round + 1,
            "priority": origin.priority,
            "tenant": origin.tenant or None,
            "parent": origin.parent or None,
            "served_by": header.served_by or None,
            "started_by": (origin.author and origin.author.by) or None,
            "irreversible": header.irreversible,
            "tags": self._text.tags,
            "arguments": self._text.arguments,
            "result": plain(self._result, self._masker),
            **error,
            "error_node": (why and storable(why.node)) or None,
            "search": self._text.searchable(),
            "error_search": shown and error_text(shown),
            "revised": header.revised,
            "sealed": self._keys.seal(pack(copy)),
        }

    def round(self, copy: Copy) -> Values:
        origin, header = self._origin, self._header
        return {
            **self._key,
            "round": header.round + 1,
            "at": moment(header.ended or header.created),
            "flow": header.flow or origin.flow,
            "arguments": plain(self._secrets.arguments(header.arguments or origin.arguments), self._masker),
            "sealed": self._keys.seal(pack(copy)),
        }

    def events(self) -> list[Values]:
        return list(map(self._event, self._entries))

    def _event(self, entry: Entry) -> Values:
        author, error = entry.author or Author(""), self._error(entry.failure)
        value = plain(self._secrets.peek(entry.value), self._masker) if entry.value else None
        if is_secret(entry.name):
            value, error["error_message"] = STARS, None
        return {
            **self._key,
            "serial": entry.serial,
            "at": moment(entry.at),
            "kind": entry.kind,
            "round": entry.round + 1,
            "author": author.by or None,
            "note": plain(author.note, self._masker) or None,
            "node": storable(entry.node) or None,
            "value": value,
            **error,
            "sealed": self._keys.seal(pack(entry)),
        }

    def _error(self, why: Failure | None) -> Values:
        if why is None:
            return dict(_NO_ERROR)
        return dict(zip(_NO_ERROR, plain([why.code, why.type, why.message], self._masker), strict=True))


def outline(row: Row[Any], why: HeadraceError) -> Copy:
    """What the plain columns tell of a run that can't be decrypted. It can be listed, but has no details."""
    origin = Submission(row.run, b"", row.flow, Codec().encode(row.arguments), priority=row.priority)
    origin.tags, origin.parent, origin.tenant = tuple(row.tags), row.parent or "", row.tenant or ""
    origin.author = Author(row.started_by) if row.started_by else None
    header = Header("cancelled" if row.served_by else row.state, seconds(row.created), seconds(row.ended))
    header.round, header.served_by, header.revised = row.rounds - 1, row.served_by or "", row.revised
    header.expired, header.stop = True, failure(why.code, why.message)
    if row.error_code:
        header.failure = Failure(row.error_code, row.error_message or "", row.error_type, row.error_node or "")
    return Copy({names.run_record(row.run): {ORIGIN: pack(origin), HEADER: pack(header)}})
