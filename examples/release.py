"""A release: checks, a person's approval, a deployment, and a health check that is polled.

`python examples/release.py` starts a small deployment service on loopback, and asks you at the terminal.
With HEADRACE_URL set it uses your fleet, and you may answer in the dashboard instead.
"""

import os
import time
from dataclasses import dataclass, field

from loopback import post, service

import headrace as hr

app = hr.App("release")


@app.action(retry=hr.Retry())
def check(platform: str, build: str, suite: str) -> int:
    """The number of tests that passed."""
    return int(post(f"{platform}/run_checks", build=build, suite=suite))


@app.action(tier="compensable", retry=hr.Retry(), idempotency_key=True)
def deploy(platform: str, build: str) -> str:
    """Gives the build that was live before."""
    return str(post(f"{platform}/switch", build=build, key=hr.context().idempotency_key))


@deploy.undo
def roll_back(previous: str | None, platform: str, build: str) -> None:
    post(f"{platform}/revert", build=build)


@app.action
def is_healthy(platform: str, build: str) -> bool:
    return bool(post(f"{platform}/health", build=build))


@app.action(tier="irreversible")
def announce(platform: str, build: str) -> str:
    return str(post(f"{platform}/announce", text=f"{build} is live"))


@app.flow
def release(platform: str, build: str) -> str:
    passed = [check.options(id=suite)(platform, build, suite) for suite in ("lint", "unit", "integration")]
    prompt = hr.apply(lambda counts: f"{sum(counts)} checks passed. Release {build}?", passed)
    approved = hr.ask("approve", prompt, bool, timeout=7 * 86400)
    return hr.branch(approved, then=lambda: roll_out(platform, build), otherwise=lambda: f"{build} was held back")


@app.flow
def roll_out(platform: str, build: str) -> str:
    """If the build never gets healthy the run fails, and so the deployment is undone."""
    with hr.in_order():
        deploy(platform, build)
        hr.poll(lambda attempt: is_healthy(platform, build), every=0.1, backoff="linear", attempts=5)
        return announce(platform, build)


@dataclass
class Platform:
    """The outside world. A build gets healthy at its third check, unless it is called "broken"."""

    history: list[str] = field(default_factory=lambda: ["v1"])
    announcements: list[str] = field(default_factory=list)
    switches: dict[str, str] = field(default_factory=dict)
    probes: int = 0

    def serve(self):
        return service(self.run_checks, self.switch, self.revert, self.health, self.announce)

    def run_checks(self, build: str, suite: str) -> int:
        return len(build) * len(suite)

    def switch(self, build: str, key: str) -> str:
        if key not in self.switches:
            self.switches[key] = self.history[-1]
            self.history.append(build)
        return self.switches[key]

    def revert(self, build: str) -> None:
        if self.history[-1] == build:
            self.history.pop()

    def health(self, build: str) -> bool:
        self.probes += 1
        return self.probes >= 3 and build != "broken"

    def announce(self, text: str) -> str:
        self.announcements.append(text)
        return text


def main() -> None:
    with Platform().serve() as platform, app.connect() if "HEADRACE_URL" in os.environ else app.serve() as client:
        run = client.start(release, platform, "v2")
        while not run.done():
            for wait in run.status().waiting:
                if wait.reason == "person":
                    client.complete(wait.token, input(f"{wait.prompt} [y/N] ").lower().startswith("y"))
            time.sleep(0.1)
        print(run.result())


if __name__ == "__main__":
    main()
