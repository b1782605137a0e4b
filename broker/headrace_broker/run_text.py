"""What a search looks at in a run, and what a history database has of it in the clear. It never holds a secret."""

from collections.abc import Iterable, Iterator
from typing import Any

from headrace_broker.run_secrets import RunSecrets
from headrace_core.errors import Failure
from headrace_core.messages import Submission
from headrace_core.records import Header
from headrace_core.values import blobs_in, to_json
from headrace_core.values.display.masking import BY_NAME_ONLY, STARS, Masker, is_secret
from headrace_core.values.wire import without_positional


class RunText:
    def __init__(
        self, origin: Submission, header: Header | None, run_secrets: RunSecrets, known: Iterable[str] = ()
    ) -> None:
        """`known` has any secrets that the rest of the run has given away."""
        given, is_whole = _given(origin, run_secrets), not blobs_in(origin.arguments)
        self.secrets = run_secrets.in_decoded(given) if is_whole else run_secrets.in_arguments(origin.arguments)
        self.secrets.update(known)
        if origin.parent:
            self.secrets |= run_secrets.secrets(origin.parent)
        if header and header.arguments:
            self.secrets |= run_secrets.in_arguments(header.arguments)
        masker = Masker(self.secrets.copy)
        self.id = origin.run
        self._message_ids = [masker.text(origin.message_id)] if origin.message_id else []
        self.tags = [masker.text(tag) for tag in origin.tags]
        self.arguments: dict[str, Any] = plain(given, masker)

    def searchable(self) -> str:
        """Its id, tags, Dramatiq message id and arguments, each on a line of its own."""
        return _lines(self.id, [*self.tags, *self._message_ids], self.arguments)


def has_text(origin: Submission, header: Header | None, run_secrets: RunSecrets, text: str) -> bool:
    """Masking adds only stars, so most runs are ruled out before their large arguments are searched for secrets."""
    wanted, unmasked = folded(text), plain(_given(origin, run_secrets), BY_NAME_ONLY)
    labels = [*origin.tags, origin.message_id]
    if "*" not in wanted and wanted not in _lines(origin.run, labels, unmasked):
        return False
    return wanted in RunText(origin, header, run_secrets).searchable()


def _given(origin: Submission, run_secrets: RunSecrets) -> dict[str, Any]:
    return without_positional(run_secrets.arguments(origin.arguments))


def _lines(id: str, labels: Iterable[str], arguments: dict[str, Any]) -> str:
    return folded("\n".join(["", id, *labels, *_words(list(arguments.values())), ""]))


def plain(value: object, masker: Masker) -> Any:
    """As JSON data, without secrets even in its keys."""
    return _masked(value if _is_flat(value) else to_json(value, summaries=True), masker)


def error_text(failure: Failure) -> str:
    """Its names, each on a line of its own, and then its message."""
    return "\n".join(["", *error_names(failure), folded(failure.message)])


def error_names(failure: Failure) -> list[str]:
    """Its code, and each class by which `except` would catch it, both with its module and without."""
    bases = [base.partition(":") for base in failure.bases]
    classes = [name for module, _, own in bases for name in (f"{module}.{own}", own.rpartition(".")[2])]
    return list(dict.fromkeys(map(folded, [failure.code, failure.type, *classes])))


def folded(text: str) -> str:
    return storable(text).casefold()


def storable(text: str) -> str:
    """Postgres has no NUL in its text, and UTF-8 has no lone surrogates."""
    return text if text.isprintable() else text.encode(errors="replace").decode().replace("\0", "\ufffd")


def _is_flat(value: object) -> bool:
    """Most arguments and results are JSON data already, and converting them is slow."""
    items = value.values() if type(value) is dict and set(map(type, value)) <= {str} else [value]
    return all(item is None or type(item) in (str, bool) or (type(item) is int and abs(item) < 2**63) for item in items)


def _masked(data: Any, masker: Masker) -> Any:
    if isinstance(data, dict):
        return {_masked(key, masker): STARS if is_secret(key) else _masked(item, masker) for key, item in data.items()}
    if isinstance(data, list):
        return [_masked(item, masker) for item in data]
    return storable(masker.text(data)) if isinstance(data, str) else masker.data(data)


def _words(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        yield from data
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from _words(item)
    elif data is not None:
        yield str(data)
