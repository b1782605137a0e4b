"""A flow as a client without the app's code knows it: by the schemas that the schedulers publish."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from headrace.inputs.json_schema import Schema
from headrace_core.errors import HeadraceError
from headrace_core.records import FlowAdvert
from headrace_core.values import Codec

if TYPE_CHECKING:
    from headrace_core.values.arguments.parameters import Payload, RemoteParameters


class RemoteFlow:
    def __init__(self, name: str, advert: FlowAdvert | None) -> None:
        """With no scheduler up there is no advert, and the arguments are checked when the run is planned."""
        self.name = name
        self.advert = advert
        self.key_function = True if advert and advert.keyed else None
        """True if the flow has an idempotency key. The function itself is only in the app's code."""
        self.key_rule = advert.key_rule if advert else None

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if self.advert is None:
            if args:
                raise self._refusal("no scheduler is up to name its parameters, so pass the arguments by keyword")
            return dict(kwargs)
        parameters = list(self.advert.parameters)
        given = dict(zip(parameters, args, strict=False))
        if len(args) > len(parameters) or given.keys() & kwargs.keys():
            raise self._refusal(f"too many arguments. It takes ({', '.join(parameters)})")
        given |= kwargs
        if unknown := given.keys() - set(parameters):
            raise self._refusal(f"there is no parameter {min(unknown)!r}. It takes ({', '.join(parameters)})")
        if missing := [name for name in self.advert.required if name not in given]:
            raise self._refusal(f"the argument {missing[0]!r} is missing")
        return {name: given[name] for name in parameters if name in given}

    def check(self, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items() if self.advert else ():
            self._schemas[name].check(value, f"{self.name}: argument {name!r}", "invalid_payload")

    def payload(self, arguments: Mapping[str, Any]) -> "Payload":
        """The payload as a client with the code would compute it. Raises `run_id_required` if that takes the code."""
        with self._lacking_code() as parameters:
            return parameters.payload(arguments)

    def check_key(self, key: object) -> None:
        """Refuse a key for which the app may have a codec, since a client with the code would hash it differently."""
        met: set[Any] = set()
        with suppress(HeadraceError):  # it is refused as a key
            Codec().encode(key, met=met)
        if met or (self.advert and type(key) not in (str, int)):
            with self._lacking_code() as parameters, suppress(HeadraceError):
                parameters.encoded(key)

    def meant(self, name: str, text: str, readings: list[Any]) -> Any:
        """Choose the reading of typed text that the flow would. Only unions and durations need more than the schema."""
        schema = self.advert.parameters.get(name, {}) if self.advert else {}
        doubtful = "anyOf" in schema or schema.get("format") == "duration"
        return self._parameters.meant(name, text, readings) if doubtful and self._parameters else readings[0]

    @contextmanager
    def _lacking_code(self) -> Iterator["RemoteParameters"]:
        from headrace_core.values.arguments.stand_ins import NeedsCode

        why = "No scheduler is up to say what types it takes."
        try:
            if self._parameters:
                yield self._parameters
                return
        except NeedsCode as error:
            why = f"Only the code can read {error}."
        message = f"No run id for {self.name!r} can be derived without the app's code. {why}"
        raise HeadraceError("run_id_required", f"{message} Use app.connect or -A, or give a run id.")

    @cached_property
    def _parameters(self) -> "RemoteParameters | None":
        from headrace_core.values.arguments.parameters import RemoteParameters

        return RemoteParameters(self.advert.types) if self.advert and self.advert.types else None

    @cached_property
    def _schemas(self) -> dict[str, Schema]:
        return {name: Schema(schema) for name, schema in self.advert.parameters.items()} if self.advert else {}

    def _refusal(self, what: str) -> HeadraceError:
        return HeadraceError("invalid_payload", f"{self.name}: {what}.")
