import logging

import pytest

import headrace as hr
from headrace import ui
from headrace.ui.access import sign_ins
from headrace.ui.access.guard import is_loopback
from tests.support.dashboard import Page, dashboard, reached

TOKEN = "correct-horse-battery"


@pytest.fixture(scope="module")
def locked_site(site):
    with dashboard(site.client, TOKEN) as http:
        yield http


@pytest.fixture
def locked(locked_site):
    locked_site.cookies.clear()
    return locked_site


def test_only_loopback_goes_without_a_token(client):
    assert all(map(is_loopback, ["127.0.0.1", "127.8.0.1", "::1", "LocalHost"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "::", "192.0.2.1", "localhost.example", "127.0.0.1.example"]))
    with pytest.raises(hr.HeadraceError, match="access_token_required"):
        ui.serve(client, host="127.1")  # loopback to the system, but not spelt as such


@pytest.mark.parametrize("token", ["", "short", "long enough but spaced"])
def test_a_weak_access_token_is_refused(client, token):
    with pytest.raises(hr.HeadraceError, match="invalid_access_token"):
        ui.create_app(client, token)


def test_a_port_in_use_is_refused_clearly(site):
    with pytest.raises(hr.HeadraceError, match="address_unavailable"):
        ui.serve(site.client, port=site.http.base_url.port)


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]:1", 200), ("rebound.example", 403), ("localhost.example", 403), ("", 403)],
)
def test_a_name_that_was_rebound_to_loopback_is_refused(site, host, status):
    assert site.http.get("/api/runs", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_site_cannot_steer(site, locked, headers):
    run = reached(site.client.start("paid"), "waiting")
    locked.post("/login", data={"token": TOKEN})
    for http in (site.http, locked):
        for path in ("/run/cancel", "/api/run/cancel", f"/hooks/{run.token('payment')}"):
            assert http.post(path, params={"id": run.id}, headers=headers, content="1").status_code == 403
    assert run.status().state == "waiting"


def test_another_site_may_link_to_a_page_but_not_embed_it(site):
    def status(destination):
        return site.http.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}).status_code

    assert [status(each) for each in ("document", "iframe", "script", "empty")] == [200, 403, 403, 403]


@pytest.mark.parametrize("path", ["/", "/api/runs", "/nothing"])
def test_every_response_forbids_framing_and_foreign_content(site, path):
    headers = site.http.get(path).headers
    policy = headers["content-security-policy"]
    assert {"default-src 'none'", "frame-ancestors 'none'", "script-src 'self'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
    assert "access-control-allow-origin" not in headers


@pytest.mark.parametrize("path", ["/", "/inbox", "/api/runs", "/api/inbox", "/metrics", "/hooks/%2e%2e/api/runs"])
def test_nothing_is_shown_without_the_token(locked, path):
    for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": b"Bearer \xe9"}):
        assert locked.get(path, headers=headers).status_code == (404 if path.startswith("/hooks") else 401)


def test_the_token_opens_the_api_under_any_name(locked):
    assert locked.get("/api/runs", headers={"Authorization": f"Bearer {TOKEN}", "Host": "ops.example"}).is_success


def test_signing_in_sets_a_cookie_that_scripts_cannot_read(locked):
    form = Page(locked.get("/inbox?offset=20")).hidden()
    assert locked.post("/login", data=form | {"token": "wrong"}).status_code == 401
    response = locked.post("/login", data=form | {"token": TOKEN})
    cookie = response.headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, TOKEN in cookie) == (True, True, False)
    assert response.headers["location"] == "/inbox?offset=20"
    assert locked.get("/inbox").is_success
    locked.post("/logout")
    assert locked.get("/inbox").status_code == 401


def test_signing_in_never_leads_to_another_site(locked):
    assert locked.post("/login", data={"token": TOKEN, "back": "//other.example"}).headers["location"] == "/"


def test_a_webhook_and_the_health_check_need_no_access_token_and_no_token_is_logged(client, locked, caplog):
    caplog.set_level(logging.DEBUG, "uvicorn")
    run = reached(client.start("paid"), "waiting")
    token = run.token("payment")
    assert locked.post(f"/hooks/{token}", json=3).json() == {"verdict": "accepted"}
    assert locked.get("/healthz").is_success
    assert token not in caplog.text


def test_a_sign_in_is_random_and_expires_and_ends_when_its_token_changes(site, locked, monkeypatch):
    def cookie():
        return {"Cookie": locked.post("/login", data={"token": TOKEN}).headers["set-cookie"].partition(";")[0]}

    first, second = cookie(), cookie()
    assert first != second
    host = {"Host": locked.base_url.netloc}
    with dashboard(site.client, TOKEN) as same, dashboard(site.client, TOKEN + "!") as changed:
        assert [http.get("/", headers=first | host).status_code for http in (same, changed)] == [200, 401]
    monkeypatch.setattr(sign_ins, "LIFETIME_SECONDS", 0)
    assert locked.get("/", headers=cookie()).status_code == 401


def test_a_read_only_user_can_neither_act_nor_learn_a_token_that_would(client):
    run = reached(client.start("confirm", "Sure?"), "waiting")
    with dashboard(client, tokens={"ben": TOKEN}, read_only=["ben"]) as http:
        http.post("/login", data={"token": TOKEN})
        pages = [http.get(path, params={"id": run.id}) for path in ("/run", "/inbox", "/api/run", "/api/inbox")]
        assert all(page.is_success and run.token("sure") not in page.text for page in pages)
        assert [form["action"] for form in Page(pages[0]).all("form") if form.get("method")] == ["/logout"]
        assert {http.post(path, params={"id": run.id}).status_code for path in ("/run/cancel", "/start")} == {403}
        assert http.get("/api/run/result", params={"id": run.id}).status_code == 403


@pytest.mark.parametrize(
    ("proxies", "names", "status"),
    [
        ("127.0.0.0/8", ["ana"], 200),
        ("127.0.0.2", ["ana"], 401),
        ("127.0.0.1", ["eve", "ana"], 401),
        ("127.0.0.1", [], 401),
    ],
)
def test_a_user_header_is_believed_only_from_a_trusted_proxy(client, proxies, names, status):
    headers = [("X-Forwarded-For", "127.0.0.2"), *(("X-User", name) for name in names)]
    with dashboard(client, user_header="X-User", trusted_proxies=[proxies]) as http:
        assert http.get("/", headers=headers).status_code == status


@pytest.mark.parametrize(
    "options",
    [
        {"tokens": {"ana": TOKEN, "ben": TOKEN}},
        {"tokens": {"ana": TOKEN}, "read_only": ["anna"]},
        {"user_header": "X-User"},
        {"user_header": "X-User", "trusted_proxies": ["the proxy"]},
    ],
)
def test_access_that_would_not_do_what_was_meant_is_refused(client, options):
    with pytest.raises(hr.HeadraceError, match=r"invalid_access\b"):
        ui.create_app(client, **options)


def test_a_read_only_user_gets_no_link_that_would_be_refused(client):
    run = reached(client.start("say", "hello"), "succeeded")
    with dashboard(client, identify=lambda _: ui.User("ben", read_only=True)) as http:
        for path in ("/run", "/run/node"):
            page = Page(http.get(path, params={"id": run.id, "node": run.nodes()[0].id}))
            assert "Result" in page.text
            assert {http.get(link["href"]).status_code for link in page.all("a") if "href" in link} == {200}


def test_a_status_can_be_logged_without_its_tokens(client):
    run = reached(client.start("confirm", "Sure?"), "waiting")
    assert run.status().waiting[0].token == run.token("sure")
    assert run.token("sure") not in repr(run.status())
