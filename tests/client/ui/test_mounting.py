import pytest
from fastapi import FastAPI
from starlette.responses import RedirectResponse

from headrace import ui
from tests.support.dashboard import Page, dashboard, reached, served

PEOPLE = {"ana": "ana", "ben": ui.User("ben", read_only=True)}


def addresses(page):
    found = [
        each.get(name) for _, each in page.elements for name in ("href", "src", "action", "data-live", "data-card")
    ]
    return [address for address in found if address and not address.startswith("#")]


@pytest.fixture(scope="module")
def host(site):
    async def identify(request):
        return PEOPLE.get(request.cookies.get("who")) or RedirectResponse("/sign-in")

    app = FastAPI()
    app.mount("/ops/jobs", ui.create_app(site.client, identify=identify))
    with served(app) as http:
        yield http


def test_a_mounted_dashboard_keeps_every_address_under_its_prefix(client, host):
    run, ana = reached(client.start("paid"), "waiting"), {"Cookie": "who=ana"}
    for path in ("/", "/inbox", "/fleet", "/schedules", "/cache", f"/run?id={run.id}", "/run?id=none"):
        found = addresses(Page(host.get(f"/ops/jobs{path}", headers=ana)))
        assert [address for address in found if not address.startswith("/ops/jobs/")] == []
    assert host.get("/ops/jobs/static/page.css").is_success
    response = host.post("/ops/jobs/run/cancel", params={"id": run.id}, headers=ana)
    assert response.headers["location"].startswith("/ops/jobs/run?")


def test_the_site_decides_who_gets_in_and_who_may_act(client, host):
    run, ben = reached(client.start("paid"), "waiting"), {"Cookie": "who=ben", "Host": "shop.example"}
    assert host.get("/ops/jobs/api/runs").headers["location"] == "/sign-in"
    assert host.get("/ops/jobs/api/runs", headers=ben).is_success
    refused = host.post("/ops/jobs/api/run/cancel", params={"id": run.id}, headers=ben)
    assert (refused.status_code, refused.json()["error"]["code"]) == (403, "read_only")
    assert host.post(f"/ops/jobs/hooks/{run.token('payment')}", json=3).json() == {"verdict": "accepted"}


def test_a_proxy_may_keep_the_prefix_or_strip_it(client):
    with dashboard(client, prefix="ops/") as http:
        for root in ("/ops", ""):
            assert all(address.startswith("/ops/") for address in addresses(Page(http.get(f"{root}/inbox"))))
            assert http.get(f"{root}/static/page.css").is_success


@pytest.mark.parametrize("identity", ["ben", ui.User("ben")])
def test_a_read_only_name_holds_however_the_site_gives_it(client, identity):
    with dashboard(client, identify=lambda request: identity, read_only=["ben"]) as http:
        assert http.get("/api/runs").is_success
        assert http.post("/api/cache/clear").json()["error"]["code"] == "read_only"
