"""A flow as a client without the app's code knows it: by the schemas that the schedulers publish."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.records import FlowAdvert
from headrace_core.values import to_json


class RemoteFlow:
    def __init__(self, name: str, advert: FlowAdvert | None) -> None:
        """With no scheduler up there is no advert, and the arguments are checked when the run is planned."""
        self.name = name
        self.advert = advert
        self.key_function = True if advert and advert.keyed else None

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
        from jsonschema.exceptions import best_match

        for name, value in arguments.items() if self.advert else ():
            if error := best_match(self._validators[name].iter_errors(to_json(value))):
                place = error.json_path.removeprefix("$")
                rule = error.message if error.validator == "required" else f"it must fit {error.schema!r:.200}"
                raise self._refusal(f"argument {name!r}{place} is wrong: {rule}")

    @cached_property
    def _validators(self) -> dict[str, Any]:
        from jsonschema import Draft202012Validator
        from referencing import Registry

        schemas = self.advert.parameters if self.advert else {}
        # With a registry of its own, a validator never fetches a `$ref` over the network.
        return {name: Draft202012Validator(schema, registry=Registry()) for name, schema in schemas.items()}

    def _refusal(self, what: str) -> HeadraceError:
        return HeadraceError("invalid_payload", f"{self.name}: {what}.")
