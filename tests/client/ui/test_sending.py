import asyncio

import headrace as hr
from tests.support.dashboard import dashboard


def test_messages_are_sent_over_http_and_by_the_async_client(app_name, redis_url):
    app = hr.App(app_name)

    @app.flow
    def total(start: int):
        return hr.apply(sum, [start, *(hr.receive("add", int) for _ in range(4))])

    async def send_the_rest():
        async with app.aconnect(redis_url) as client:
            run = await client.send("k", total, "add", 4, start=0)
            assert await run.send("add", 8) == "accepted"
            return await run.result(20)

    with app.serve(redis_url), hr.connect(redis_url, app=app_name) as codeless, dashboard(codeless) as http:
        body = {"key": "k", "flow": "total", "name": "add", "arguments": {"start": 100}}
        wrong = http.post("/api/send", json={**body, "value": "one"})
        assert (wrong.status_code, wrong.json()["error"]["code"]) == (422, "invalid_message")
        (id,) = {http.post("/api/send", json={**body, "value": 1, "id": "a"}).json()["id"] for _ in range(2)}
        message = {"json": {"name": "add", "value": 2}, "headers": {"Idempotency-Key": "b"}}
        verdicts = [http.post(f"/api/run/send?id={id}", **message).json()["verdict"] for _ in range(2)]
        assert (verdicts, asyncio.run(send_the_rest())) == (["accepted", "duplicate"], 115)
