import pytest

from tests.support.dashboard import dashboard


@pytest.mark.parametrize(
    ("token", "headers", "status", "code"),
    [
        (None, {"Host": "other.example"}, 403, "foreign_host"),
        (None, {"Origin": "https://other.example"}, 403, "foreign_origin"),
        ("correct-horse-battery", {}, 401, "unauthorized"),
    ],
)
def test_a_request_that_is_kept_out_gets_a_code(client, token, headers, status, code):
    with dashboard(client, token) as http:
        response = http.get("/api/runs", headers=headers)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
