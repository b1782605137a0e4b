"""Files on Redis, with worker processes that each have a folder of their own."""

import shutil
import subprocess
import tracemalloc
from pathlib import Path

import headrace as hr
from headrace_broker import folders
from tests.support.files import fill, listing
from tests.support.fleet import Fleet, own_app
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"

LANES = """
import time
from pathlib import Path

import headrace as hr

app = hr.App("lanes")

@app.action(reads="log", writes="log", conflict="lane")
def append(text: str, meeting: str) -> str:
    Path(meeting, text).touch()
    for _ in range(2000):
        if len(list(Path(meeting).iterdir())) == 2:
            break
        time.sleep(0.01)
    with (hr.context().workspace / "log").open("a") as log:
        log.write(text)
    return str(hr.context().workspace)

@append.merge
def both(path, base, first, second):
    return first + b"+" + second.removeprefix(base)

@app.flow
def race(runtime: str, meeting: str) -> list[str]:
    return [append.options(runtime=runtime)(text, meeting) for text in "ab"]
"""


def start_two_workers(fleet):
    homes = [fleet.folder / name for name in ("first", "second")]
    fleet.scheduler(wait=False)
    for home in homes:
        home.mkdir()
        fleet.worker("--threads", 1, env={"TMPDIR": home}, wait=False)
    fleet.ready()
    return homes


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_the_c_example_builds_a_program_and_repeats_only_what_an_edit_reaches(tmp_path, redis_url, app_name):
    project = shutil.copytree(EXAMPLES / "c_build", tmp_path / "project", ignore=shutil.ignore_patterns("build"))
    file = own_app(EXAMPLES / "c_build.py", tmp_path, app_name)
    with Fleet(file, redis_url, tmp_path) as fleet, fleet.app.connect(redis_url) as client:
        start_two_workers(fleet)

        def build():
            run = client.with_options(workspace=project).start(fleet.app.flows["build"])
            program = project / run.result(30)
            run.download(project)
            ran = [node.id.removeprefix("root.") for node in run.nodes() if not node.cached]
            return ran, subprocess.check_output([program, "12"], text=True)

        everything = ["src/main.c", "src/prime.c", "src/print.c", "link"]
        assert build() == (everything, "Primes below 12: 2 3 5 7 11\n")
        assert build()[0] == []
        edit(project / "src/print.c", "Primes below", "Under")
        assert build() == (["src/print.c", "link"], "Under 12: 2 3 5 7 11\n")
        edit(project / "src/prime.c", "Trial division", "Try each divisor")
        assert build()[0] == ["src/prime.c"]
        assert fleet.app.environment["cc"] in subprocess.check_output(["cc", "--version"], text=True)


def test_lanes_on_two_workers_lose_no_write(tmp_path, redis_url, app_name):
    with (
        Fleet(own_app(LANES, tmp_path, app_name), redis_url, tmp_path) as fleet,
        fleet.app.connect(redis_url) as client,
    ):
        homes = start_two_workers(fleet)
        starter = client.with_options(workspace=fill(tmp_path / "work", {"log": ">"}))
        for runtime, logs in [("delay-rebase", (">ab", ">ba")), ("stop-merge", (">a+b", ">b+a"))]:
            (meeting := tmp_path / runtime).mkdir()
            run = starter.start(fleet.app.flows["race"], runtime, str(meeting))
            used = [Path(folder) for folder in run.result(30)]
            run.download(tmp_path / "out")
            assert listing(tmp_path / "out")["log"] in logs
        assert sorted(folder.parents[1] for folder in used) == homes
        eventually(lambda: not any(folder.exists() for folder in used))


def test_a_large_file_streams_all_the_way(tmp_path, redis_url, app_name):
    app = hr.App(app_name)

    @app.action(reads="in", writes="out")
    def stamp() -> None:
        folder = hr.context().workspace
        with Path(shutil.copy(folder / "in", folder / "out")).open("ab") as file:
            file.write(b"!")

    with (fill(tmp_path / "work", {"in": ""}) / "in").open("wb") as file:
        file.truncate(40 << 20)
    with app.serve(redis_url) as client:
        tracemalloc.start()
        try:
            run = client.with_options(workspace=tmp_path / "work").start(stamp)
            run.result(30)
            run.download(tmp_path / "out")
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert folders.measure(tmp_path / "out/out", "out").size == (40 << 20) + 1
    assert peak < 20 << 20
