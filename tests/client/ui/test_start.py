"""`POST /api/start`."""

import pytest

from tests.support.dashboard import dashboard, reached


def start(http, headers=None, **body):
    return http.post("/api/start", json={"flow": "say", "arguments": {"text": "hello"}} | body, headers=headers)


def test_each_request_starts_a_run_with_its_options(client, http):
    first, second = (client.get(start(http, tags=["web"], priority=2).json()["id"]) for _ in range(2))
    assert first.id != second.id
    assert (first.result(20), first.status().tags, first.status().priority) == ("hello", ("web",), 2)
    later = reached(client.get(start(http, at="2999-01-01T00:00:00Z").json()["id"]), "waiting")
    assert later.status().waiting[0].until.year == 2999
    later.cancel()


def test_a_key_joins_the_same_run_from_the_body_the_header_or_python(client, http, app_name):
    ids = [start(http, idempotency_key=app_name).json(), start(http, {"Idempotency-Key": app_name}).json()]
    assert ids == [{"id": client.ensure(app_name, "say", "hello").id}] * 2
    other = start(http, idempotency_key=app_name, arguments={"text": "goodbye"})
    assert (other.status_code, other.json()["error"]["code"]) == (409, "run_id_conflict")


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ({"flow": "absent"}, 404, "unknown_flow"),
        ({"flow": None}, 400, "invalid_request"),
        ({"arguments": ["hello"]}, 400, "invalid_request"),
        ({"arguments": {}}, 422, "invalid_payload"),
        ({"arguments": {"text": 1}}, 422, "invalid_payload"),
        ({"arguments": {"text": "", "self": 1}}, 422, "invalid_payload"),
        ({"workspace": "."}, 400, "invalid_request"),
        ({"at": "soon"}, 400, "invalid_request"),
        ({"at": "2030-01-01T09:00"}, 422, "invalid_deadline"),
        ({"delay": "soon"}, 422, "invalid_declaration"),
        ({"idempotency_key": ""}, 422, "uncanonical_idempotency_key"),
        ({"idempotency_key": "a", "headers": {"Idempotency-Key": "b"}}, 400, "invalid_request"),
    ],
)
def test_a_bad_request_starts_nothing(client, http, app_name, body, status, code):
    response = start(http, tags=[app_name], **body)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert client.runs(tag=app_name) == []


def test_it_is_behind_the_access_token(client):
    token = "a-long-enough-token"
    with dashboard(client, token) as locked:
        assert start(locked).status_code == 401
        assert start(locked, {"Authorization": f"Bearer {token}"}).status_code == 200


def test_a_whole_number_may_have_a_point(client, http):
    started = start(http, flow="spread", arguments={"count": 2.0})
    assert started.is_success, started.text
    assert len(client.get(started.json()["id"]).result(20)) == 2
    assert "invalid_payload" in start(http, flow="spread", arguments={"count": 2.5}).text
