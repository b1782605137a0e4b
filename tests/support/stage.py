"""One way to drive an app, whether on the test engine or served from a real store."""

import time
from functools import cached_property

import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.audit import audit
from tests.support.waiting import eventually

PATIENCE = 20


class Stage:
    """The app is served on first use, so a test declares its flows first. On the way out, the store is audited."""

    def __init__(self, app, url=None, forgetful=False):
        self.app, self._url, self._forgetful = app, url, forgetful
        self.log = []
        """For actions to say what they did."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if "client" in vars(self):
            with self.client as client:
                if not self._url:
                    client.advance(60)
                audit(client.connection.store, 3 if self._url else 0)

    @cached_property
    def client(self):
        if self._url:
            return self.app.serve(self._url, allow_volatile=True)
        return Engine(self.app, forgetful=self._forgetful)

    def start(self, flow, *args, **options):
        return self.client.with_options(**options).start(flow, *args)

    def execute(self, flow, *args, **options):
        return self.start(flow, *args, **options).result(PATIENCE)

    def failure(self, run):
        with pytest.raises(hr.RunFailed) as caught:
            run.result(PATIENCE)
        return caught.value.failure

    def cancelled(self, run):
        with pytest.raises(hr.RunCancelled):
            run.result(PATIENCE)
        return True

    def waits(self, run, reason, count=1):
        """What a run waits for, once it has `count` waits of one kind."""

        def found():
            waits = [wait for wait in run.status().waiting if wait.reason == reason]
            return len(waits) == count and waits

        return eventually(found, PATIENCE if self._url else 0)

    def now(self):
        return self.client.connection.store.now()

    def take(self, seconds):
        """Inside an action: last this long. A real thread can be interrupted only between two sleeps."""
        if not self._url:
            return self.client.advance(seconds)
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            time.sleep(0.002)
        return None

    def own_run(self):
        """Inside an action: the run that it belongs to."""
        return self.client.get(hr.context().run_id)

    def step(self, name, *, fails=0, error=ValueError, **options):
        """Declare an action that logs its name and gives it back, once it has failed `fails` times."""
        left = [fails]

        def action(after=None):
            self.log.append(name)
            if left[0]:
                left[0] -= 1
                raise error(name)
            return name

        declared = self.app.action(action, name=name, **options)
        if options.get("tier") == "compensable":
            declared.undo(lambda result, after: self.log.append(f"undo {name}"))
        return declared


def states(run):
    return {node.id.removeprefix("root."): node.state for node in run.nodes()}


def refusal(call, *args, **kwargs):
    with pytest.raises(hr.HeadraceError) as caught:
        call(*args, **kwargs)
    return caught.value.code


def unread(run):
    return [message.value for message in run.status().unread]
