"""Pausing a queue and steering many runs over HTTP."""


def test_a_tenants_runs_wait_in_a_paused_queue_and_are_cancelled_together(client, http):
    assert http.post("/api/queues/pause", json={"queue": "held"}).json() == {"verdict": "accepted"}
    body = {"flow": "say", "arguments": {"text": "hello"}, "queue": "held", "tenant": "ann", "weight": 2}
    id = http.post("/api/start", json=body).json()["id"]
    assert http.post("/api/runs/cancel", json={}).status_code == 400
    assert http.post("/api/runs/approve", json={"all": True}).status_code == 404
    assert http.post("/api/runs/cancel", json={"tenant": "ann"}).json() == {"verdicts": {id: "accepted"}}
    assert http.post("/api/queues/resume", json={"queue": "held"}).json() == {"verdict": "accepted"}
