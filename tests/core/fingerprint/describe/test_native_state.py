import pytest

from headrace_core.errors import HeadraceError

IMPORTS = """
import zlib
import polars as pl
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
"""


@pytest.mark.parametrize(
    "source",
    ["pl.SQLContext(sales=pl.DataFrame({'n': [1]}))", "Ed25519PrivateKey.generate()", "zlib.compressobj(9)"],
)
def test_an_object_that_hides_its_state_in_native_code_has_no_identity(projects, source):
    with pytest.raises(HeadraceError, match="`HIDDEN`"):
        projects.fingerprint(IMPORTS + f"HIDDEN = {source}\ndef total(): return HIDDEN")


def test_the_members_of_a_native_enum_are_told_apart_in_code(projects):
    pem, der = (
        projects.fingerprint(IMPORTS + f"def total(): return serialization.Encoding.{name}") for name in ("PEM", "DER")
    )
    assert pem.digest != der.digest


@pytest.mark.parametrize(
    "source",
    [
        "pl.col('n').map_elements(double, return_dtype=pl.Int64)",
        "[pl.col('n').map_batches(lambda column: column * 2) + 1]",
        "pl.col('n').name.map(double)",
        "pl.LazyFrame({'n': [1]}).map_batches(double)",
        "pl.LazyFrame({'n': [1]}).select(pl.col('n').map_elements(double, return_dtype=pl.Int64))",
    ],
)
def test_a_function_inside_a_polars_plan_is_named_as_the_cause(projects, source):
    with pytest.raises(HeadraceError, match=r"`PLAN`.*a Python function inside it.*`map_elements`"):
        projects.fingerprint(IMPORTS + f"def double(n): return [n, n]\nPLAN = {source}\ndef total(): return PLAN")


def test_a_polars_expression_counts_by_its_contents(projects):
    one, same, other = (
        projects.fingerprint(IMPORTS + f"PLAN = pl.col('n') > {n}\ndef total(): return PLAN").digest for n in (1, 1, 2)
    )
    assert one == same != other
