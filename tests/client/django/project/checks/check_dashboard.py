import html
import re

import pytest
from asgiref.sync import async_to_sync
from django.test import AsyncClient, Client
from shop.tasks import echo, speak

pytestmark = pytest.mark.usefixtures("headrace_engine")


@pytest.fixture(params=["WSGI", "ASGI"])
def visit(request, django_user_model):
    def visit(method, path, user=None, **options):
        client = (Client if request.param == "WSGI" else AsyncClient)(enforce_csrf_checks=True)
        if user:
            client.force_login(django_user_model.objects.get_or_create(username=user, is_superuser=user == "root")[0])
        send = getattr(client, method)

        async def asend():
            return await send(path, **options)

        return send(path, **options) if request.param == "WSGI" else async_to_sync(asend)()

    return visit


def test_only_a_superuser_gets_in(visit):
    assert visit("get", "/ops/jobs/")["Location"] == "/accounts/login/?next=/ops/jobs/"
    assert visit("get", "/ops/jobs/", "ada").status_code == 403
    assert visit("get", "/ops/jobs/static/../api/runs").status_code == 404
    assert visit("get", "/ops/jobs/healthz").status_code == 200


def test_its_links_stay_under_the_prefix(visit):
    run = echo.start("a")
    page = visit("get", f"/ops/jobs/run?id={run.id}", "root").content.decode()
    links = set(re.findall(r'(?:href|src)="(/[^"#]*)', html.unescape(page)))
    assert "shop.tasks.echo" in page
    assert len(links) > 3
    assert {link: visit("get", link, "root").status_code for link in links} == dict.fromkeys(links, 200)


def test_a_change_needs_the_right_and_the_same_site(visit, headrace_engine):
    start = {"data": {"flow": "shop.tasks.echo", "arguments": {"text": "é"}}, "content_type": "application/json"}
    foreign = {"Origin": "http://elsewhere.test"}
    assert visit("post", "/ops/jobs/api/start", "root", headers=foreign, **start).status_code == 403
    assert visit("post", "/look/api/start", **start).status_code == 403
    assert headrace_engine.runs() == []
    started = visit("post", "/ops/jobs/api/start", "root", headers={"Origin": "http://testserver"}, **start)
    assert headrace_engine.get(started.json()["id"]).result() == "é"


def test_a_stream_is_passed_on_as_it_comes(visit):
    response = visit("get", f"/ops/jobs/api/run/stream?id={speak.start().id}", "root")

    async def read():
        return [chunk async for chunk in response.streaming_content]

    assert b"hello" in b"".join(async_to_sync(read)() if response.is_async else response.streaming_content)
