"""A flow as a client without the app's code knows it: by the schemas that the schedulers publish."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from headrace.schema import Schema
from headrace_core.errors import HeadraceError
from headrace_core.records import FlowAdvert


class RemoteFlow:
    def __init__(self, name: str, advert: FlowAdvert | None) -> None:
        """With no scheduler up there is no advert, and the arguments are checked when the run is planned."""
        self.name = name
        self.advert = advert
        self.key_function = True if advert and advert.keyed else None
        """Only whether there is one is known here."""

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

    @cached_property
    def _schemas(self) -> dict[str, Schema]:
        return {name: Schema(schema) for name, schema in self.advert.parameters.items()} if self.advert else {}

    def _refusal(self, what: str) -> HeadraceError:
        return HeadraceError("invalid_payload", f"{self.name}: {what}.")
