"""Runs Headrace and its peers in turns, prints how they stand, and exits with 1 if a floor isn't held."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import harness, tables
from benchmarks.contenders import CONTENDERS, SLOW_SESSIONS, Session
from benchmarks.results import Results
from benchmarks.workloads import WORKLOADS

ROUNDS = 3
MOST_SECONDS = 420
"""Without `--all` or `--rounds`, a round that would end later than this isn't begun."""
ENOUGH_SECONDS = 0.4
"""In each round a workload runs three times, or until it has taken this long."""


def turns(round: int, names: list[str], options: argparse.Namespace) -> list[tuple[str, Session]]:
    """Like workloads are measured close together, and each round has the contenders in the other order."""
    sessions = [
        (name, session._replace(workloads=" ".join(wanted)))
        for name in names[:: -1 if round % 2 else 1]
        if round == 0 or not CONTENDERS[name].once
        for session in CONTENDERS[name].sessions + (SLOW_SESSIONS.get(name, []) if options.all else [])
        if (wanted := [word for word in session.workloads.split() if _name(word) in options.workloads])
    ]
    return sorted(sessions, key=lambda turn: _group(_name(turn[1].workloads.split()[0])))


def _name(word: str) -> str:
    return word.partition("=")[0]


def _group(workload: str) -> tuple[bool, int]:
    return WORKLOADS[workload].shapes == "carry", WORKLOADS[workload].delay_ms


def measure(name: str, session: Session, tries: int) -> list[dict]:
    settings = {"BENCH_PORT": str(harness.free_port()), "ENOUGH_SECONDS": str(ENOUGH_SECONDS)}
    settings |= dict(setting.split("=") for setting in session.settings.split())
    command = [sys.executable, "-m", f"benchmarks.peers.{CONTENDERS[name].module or name}", *session.workloads.split()]
    environment = os.environ | settings
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process would compile its libraries again
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1800)
    if ran.returncode == 0:
        return [json.loads(line) for line in ran.stdout.splitlines() if line.startswith('{"peer"')]
    if tries == 1:
        sys.exit(f"{name} failed:\n{ran.stderr[-4000:]}")
    print(f"{name} failed, and is measured again:\n{ran.stderr[-1000:]}", file=sys.stderr)
    return measure(name, session, tries - 1)


def run(options: argparse.Namespace, path: Path) -> None:
    names = options.peers or [name for name, contender in CONTENDERS.items() if contender.default or options.all]
    names = list(dict.fromkeys(["headrace", *names, *["actors"] * ("dramatiq" in names)]))
    host = {"python": platform.python_version(), "cores": os.cpu_count(), "machine": platform.machine()}
    began = time.monotonic()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", buffering=1) as file:
        for round in range(options.rounds or ROUNDS):
            next_round = 0.0
            for name, session in turns(round, names, options):
                before = time.monotonic()
                results = measure(name, session, 1 if name in ("headrace", "actors") else 2)
                next_round += 0 if CONTENDERS[name].once else time.monotonic() - before
                file.writelines(json.dumps(result | {"round": round} | host) + "\n" for result in results)
                figures = "  ".join(f"{result['workload']} {tables.figure(result['value'])}" for result in results)
                print(f"{time.monotonic() - began:4.0f} s, round {round + 1}, {name}: {figures}", file=sys.stderr)
            late = time.monotonic() - began + next_round > MOST_SECONDS
            if late and round + 1 < ROUNDS and not (options.all or options.rounds):
                print(f"There is no time for round {round + 2}. To have it, give --rounds {ROUNDS}.", file=sys.stderr)
                break
    print(f"The raw results are in {path}.", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("peers", nargs="*", metavar="PEER", help=f"only these, of: {', '.join(CONTENDERS)}")
    parser.add_argument("--all", action="store_true", help="add the slow peers, and the slow workloads of the others")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS, metavar="NAME")
    parser.add_argument("--rounds", type=int, help=f"by default {ROUNDS}, if they fit in {MOST_SECONDS // 60} minutes")
    parser.add_argument("--output", type=Path, default=Path(time.strftime(".bench/%Y%m%d-%H%M%S.jsonl")))
    parser.add_argument("--read", nargs="+", type=Path, metavar="FILE", help="pool earlier results; measure nothing")
    parser.add_argument("--publish", action="store_true", help="write the tables and the chart into the docs")
    options = parser.parse_args()
    if unknown := set(options.peers) - set(CONTENDERS):
        parser.error(f"there is no peer {min(unknown)}; choose from {', '.join(CONTENDERS)}")
    if not options.read:
        run(options, options.output)
    results = Results(options.read or [options.output])
    print(*filter(None, (table(results) for table in tables.DETAILED.values())), sep="\n\n")
    if options.publish:
        tables.publish(results)
    missed = results.missed()
    print("", *(f"Missed: {miss}" for miss in missed), sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
