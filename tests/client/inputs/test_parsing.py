"""What a person types is refused only if the model behind the schema would refuse or drop it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field, HttpUrl, SecretStr, model_validator
from pydantic.alias_generators import to_camel

from headrace.inputs.json_schema import Schema
from headrace.inputs.parsing import checked, parsed
from headrace.runs.status import Waiting
from headrace_core.errors import HeadraceError
from headrace_core.records import Reason
from headrace_core.values import Checker


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)
    max_size: int


class AliasOnly(BaseModel):
    max_size: int = Field(1, alias="maxSize")


class Deep(BaseModel):
    max_size: int = Field(validation_alias=AliasPath("limits", "size"))


class Wrapped(BaseModel):
    max_size: int

    @model_validator(mode="wrap")
    @classmethod
    def from_limit(cls, given, handler):
        return handler({"max_size": given["limit"]})


class Made(BaseModel):
    max_size: int

    def __init__(self, limit):
        super().__init__(max_size=limit)


class Counted(BaseModel):
    max_size: Annotated[int, BeforeValidator(len)]


@dataclass
class Plain:
    max_size: Annotated[int, Field(alias="maxSize")]


class Outer(BaseModel):
    camel: Camel = Field(validation_alias="inner")
    path: Path = Path()
    url: HttpUrl | None = None
    key: SecretStr | None = None
    model_config = ConfigDict(populate_by_name=True)


@pytest.mark.parametrize(
    ("cls", "value"),
    [
        (Camel, {"max_size": 3}),
        (Camel, {"maxSize": 3}),
        (Deep, {"limits": {"size": 3}}),
        (Wrapped, {"limit": 3}),
        (Made, {"limit": 3}),
        (Counted, {"max_size": "abc"}),
        (Plain, {"max_size": 3}),
    ],
)
def test_a_spelling_that_the_model_reads_is_taken_with_or_without_its_code(cls, value):
    checker = Checker(list[cls | None])
    assert parsed(checker, json.dumps([value]), "it")[0].max_size == 3
    assert checked([value], Waiting(Reason.PERSON, "it", schema=checker.schema())) == [value]
    Schema(checker.schema()).check([value], "it", "invalid_payload")


@pytest.mark.parametrize(
    ("cls", "value", "slip"),
    [
        (Camel, {"max_size": 3, "maxsize": 3}, "maxsize"),
        (AliasOnly, {"max_size": 3}, "max_size"),
        (Outer, {"camel": {"max_size": 3, "min": 1}}, "min"),
    ],
)
def test_a_spelling_that_the_model_would_drop_is_refused(cls, value, slip):
    with pytest.raises(HeadraceError, match=f"has no field '{slip}'"):
        parsed(Checker(cls), json.dumps(value), "it")


def test_the_validators_of_pydantics_own_types_leave_a_schema_binding():
    assert "x-free-form" not in json.dumps(Checker(Outer).schema())
