"""Other processes and later versions read these formats, so a change to a literal here needs a migration."""

from base64 import urlsafe_b64encode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace_core import identity
from headrace_core.errors import HeadraceError
from headrace_core.identity import Address, make_token, read_token
from headrace_core.values import Codec

CODEC, SECRET = Codec(), bytes(range(16))
ADDRESS = Address("run-1", 2, "@ship", 3)
TOKEN = "lKVydW4tMQKlQHNoaXADcYtBpZ8JwPp34r_ikYX2aA"


def test_run_ids_are_pinned():
    assert identity.keyed_run_id("order", "42", CODEC) == "525aac41a22975626e10c92f16770d48"
    assert identity.keyed_run_id("order", {"b": 2, "a": 1}, CODEC) == "05d173178fda5b77a9e6c43773ab618c"
    assert identity.derived_run_id("order", {"b": [1.5, None], "a": "é"}, CODEC) == "cbe76599add6af1535458b94d019fba5"
    assert identity.payload_digest({"a": 1}, {"a": 1}, CODEC) == "e525dc7b49236d0736fd0d1d8027f91f"


def test_keys_and_tokens_are_pinned():
    assert identity.node_key(identity.owner(SECRET, 0), "root.charge") == "967351520703bd526b2e6e0bc86f40b3"
    assert identity.idempotency_key(("order", 42), CODEC) == "24e1f44dbb584a98b27f31127a660ffc"
    assert identity.idempotency_key("order-42", CODEC) == "order-42"
    assert make_token(ADDRESS, SECRET) == TOKEN
    assert read_token(TOKEN, SECRET) == ADDRESS


def test_ids_keep_apart_flows_types_and_kinds():
    ids = [identity.keyed_run_id(flow, key, CODEC) for flow in "ab" for key in (1, 1.0, True, "1", {"x": 1})]
    assert len({*ids, identity.derived_run_id("a", {"x": 1}, CODEC)}) == 11


@pytest.mark.parametrize("key", [None, "", {"at": [object()]}, float("nan")])
def test_a_key_must_identify_something(key):
    with pytest.raises(HeadraceError, match="uncanonical_idempotency_key") as caught:
        identity.idempotency_key(key, CODEC)
    assert "path" in caught.value.data


def _encoded(data):
    return urlsafe_b64encode(data).decode().rstrip("=")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.none()
    | st.text(st.characters())
    | st.binary().map(_encoded)
    | st.binary(max_size=6).map(lambda tail: _encoded(b"\x94\xa1r" + tail + bytes(16)))
    | st.builds(lambda at, new: TOKEN[:at] + new + TOKEN[at + 1 :], st.integers(0, len(TOKEN)), st.text(max_size=2))
)
def test_nothing_but_the_token_itself_is_accepted(token):
    if token != TOKEN:
        with pytest.raises(HeadraceError, match="token_invalid"):
            read_token(token, SECRET)


def test_a_token_is_good_for_its_own_run_only():
    with pytest.raises(HeadraceError, match="token_invalid"):
        read_token(TOKEN, bytes(16))
