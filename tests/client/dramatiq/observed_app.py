"""A Dramatiq app with Sentry, OpenTelemetry and Prometheus. What the first two would send goes to `seen.jsonl`."""

import json
import os
from pathlib import Path

import dramatiq
import sentry_sdk
from dramatiq.middleware.prometheus import Prometheus
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry_instrumentor_dramatiq import DramatiqInstrumentor
from sentry_sdk.integrations.dramatiq import DramatiqIntegration

import headrace as hr
from headrace.dramatiq import Broker


def note(*what):
    with open("seen.jsonl", "a") as file:
        file.write(json.dumps(what) + "\n")


class Events(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            note("sentry", event["transaction"], event["exception"]["values"][-1]["type"])
            trace = event["contexts"]["trace"]
            note("trace", trace["trace_id"], trace.get("parent_span_id"))


class Spans(SpanProcessor):
    def on_end(self, span):
        note("span", span.attributes["actor_name"], span.kind.name)


sentry_sdk.init(
    "http://key@127.0.0.1:1/1",
    transport=Events,
    release="test",
    default_integrations=False,
    auto_enabling_integrations=False,
    integrations=[DramatiqIntegration()],
)
provider = TracerProvider()
provider.add_span_processor(Spans())
DramatiqInstrumentor().instrument(tracer_provider=provider)

dramatiq.set_broker(Broker(hr.App(os.environ["APP_NAME"], middleware=[Prometheus()])))


@dramatiq.actor(queue_name="mail", max_retries=0)
def failing_actor(password):
    raise KeyError


@dramatiq.actor(queue_name="mail")
def dies_once():
    if not (mark := Path("died")).exists():
        mark.touch()
        os._exit(1)


@dramatiq.get_broker().app.action
def failing_action() -> None:
    raise ValueError


@dramatiq.get_broker().app.flow
def calling_flow():
    return failing_actor("a password")
