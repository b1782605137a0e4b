"""Files across workers: a C build beside `make -j2`, a workspace of many files, and one large file.

    python -m benchmarks.files [build] [many] [large]

It starts its own Redis, with `appendfsync always`, a scheduler, and two workers of one thread each.
"""

import argparse
import multiprocessing
import os
import random
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.support.fleet import Fleet, load_app, own_app
from tests.support.redis_server import RedisServer

C_BUILD = Path(__file__).parents[1] / "examples" / "c_build.py"

MAKEFILE = """\
OBJECTS = $(patsubst %.c,made/%.o,$(wildcard src/*.c))
made/primes: $(OBJECTS)
\t$(CC) $^ -o $@
made/%.o: %.c $(wildcard include/*.h)
\t$(CC) -O2 -Wall -Iinclude -c $< -o $@
"""

FUNCTION = """
long {name}(struct table *table, const char *text) {{
    long total = {a};
    char label[64];
    for (size_t at = 0, end = strlen(text); at < end; at++) {{
        struct row *row = &table->rows[(text[at] * {b} + at) % table->count];
        switch (row->kind % 4) {{
        case 0: total += row->value * {c}; break;
        case 1: total ^= (long)(row->weight * {a}.5); break;
        case 2: total -= snprintf(label, sizeof label, "%ld:{b}", row->value); break;
        default: row->value = total % {c} + strtol(text + at, NULL, 10);
        }}
        for (int other = 0; other < row->kind; other++)
            if (table->rows[other].value > total)
                table->rows[other].weight /= {b};
    }}
    return total;
}}
"""

COPIER = """
import shutil

import headrace as hr

app = hr.App("copier")

@app.action(reads=hr.Glob("in/**"), writes=hr.Tree("out"))
def stamp() -> None:
    '''Copies each file and changes it, so that every output is new to the store.'''
    folder = hr.context().workspace
    shutil.copytree(folder / "in", folder / "out", dirs_exist_ok=True, copy_function=shutil.copyfile)
    for path in (folder / "out").rglob("*.dat"):
        with path.open("ab") as file:
            file.write(b"!")
"""


@contextmanager
def serving(source, folder):
    with (
        RedisServer(folder / "redis", "--appendfsync", "always") as redis,
        Fleet(own_app(source, folder, folder.name), redis.url, folder) as fleet,
    ):
        fleet.scheduler(wait=False)
        for name in ("first", "second"):
            (folder / name).mkdir()
            fleet.worker("--threads", 1, env={"TMPDIR": folder / name}, wait=False)
        fleet.ready()
        yield fleet


def timed(function, *args, **kwargs):
    began = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - began


def round_trip(client, flow, workspace):
    """From the upload to the end of the download."""
    run = client.with_options(workspace=workspace).start(flow)
    run.result(600)
    run.download(workspace)


def generate_project(project, sources):
    """Each source has 12 functions in about 220 lines, and includes 3 system headers and 20 of the project's."""
    numbers = random.Random(0)
    for folder in ("src", "include", "made/src"):
        (project / folder).mkdir(parents=True)
    types = "struct row { int kind; long value; double weight; };\nstruct table { int count; struct row *rows; };\n"
    for header in range(20):
        declarations = "".join(f"long f{header}_{n}(struct table *, const char *);\n" for n in range(12))
        (project / f"include/h{header}.h").write_text(declarations if header else types + declarations)
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string"))
    includes += "".join(f'#include "h{header}.h"\n' for header in range(20))
    for source in range(sources):
        constants = [{letter: numbers.randrange(2, 9999) for letter in "abc"} for _ in range(12)]
        functions = [FUNCTION.format(name=f"f{source}_{n}", **each) for n, each in enumerate(constants)]
        (project / f"src/s{source}.c").write_text(includes + "".join(functions))
    (project / "src/main.c").write_text("int main(void) { return 0; }\n")
    (project / "Makefile").write_text(MAKEFILE)


def build(folder, options):
    generate_project(project := folder / "project", options.sources)
    make = [timed(subprocess.run, ["make", "-sj2"], cwd=project, check=True) for _ in range(2)]
    with serving(C_BUILD, folder) as fleet, fleet.app.connect(fleet.url) as client:
        cold, warm = (timed(round_trip, client, fleet.app.flows["build"], project) for _ in range(2))
    subprocess.run([project / "build/primes"], check=True)
    label = f"Cold build of {options.sources + 1} C files"
    print(f"{label}: {cold:.2f} s, make -j2 {make[0]:.2f} s: {cold / make[0]:.2f} times (target: at most 1.2)")
    print(f"Nothing changed: {warm:.3f} s, make -j2 {make[1]:.3f} s (target: under 1 s)")


def many(folder, options):
    seconds = {}
    with serving(COPIER, folder) as fleet, fleet.app.connect(fleet.url) as client:
        for count in (20, 2_000, 20_000):  # the first only warms up
            for number in range(count):
                path = folder / f"{count}/in/{number // 100}/{number}.dat"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(os.urandom(2048))
            seconds[count] = timed(round_trip, client, fleet.app.actions["stamp"], folder / str(count))
    few, most = seconds[2_000], seconds[20_000]
    print(f"20,000 files in and out: {most:.2f} s, 2,000: {few:.2f} s: {most / few:.1f} times (target: at most 12)")


def large(folder, options):
    (folder / "work/in").mkdir(parents=True)
    with (folder / "work/in/large.dat").open("wb") as file:
        for _ in range(options.megabytes):
            file.write(os.urandom(2**20))
    with serving(COPIER, folder) as fleet, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        seconds, client = fresh.submit(large_client, fleet.app_file, fleet.url, folder / "work").result()
        scheduler, *workers = (max(map(peak_megabytes, [each.pid, *each.children()])) for each in fleet.services)
    assert (folder / "work/out/large.dat").stat().st_size == options.megabytes * 2**20 + 1
    print(
        f"A file of {options.megabytes:,} MiB in and out: {seconds:.1f} s. Peak memory: client {client:.0f} MB, "
        f"scheduler {scheduler:.0f} MB, worker {max(workers):.0f} MB (target: at most 100)"
    )


def large_client(app_file, url, workspace):
    app = load_app(app_file)
    with app.connect(url) as client:
        return timed(round_trip, client, app.actions["stamp"], workspace), peak_megabytes(os.getpid())


def peak_megabytes(pid):
    """The most that a process has ever had resident, which only Linux tells."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def main():
    parts = {part.__name__: part for part in (build, many, large)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help="all three by default")
    parser.add_argument("--sources", type=int, default=200, help="C files to generate")
    parser.add_argument("--megabytes", type=int, default=1024, help="size of the large file")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(parts)}")
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory(prefix=f"files_{name}_") as folder:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
