"""Builds a C program on workers that share no disk, and repeats only the steps whose inputs have changed.

Run `python examples/c_build.py`, edit a file in examples/c_build/, and run it again. Change only a comment and the
object file comes out the same, so the link is skipped too. With HEADRACE_URL set it uses your fleet.
"""

import os
import subprocess
from pathlib import Path

import headrace as hr

CC = os.environ.get("CC", "cc")
HEADERS = hr.Glob(["include/**/*.h", "src/**/*.h"])

# Objects made by one compiler are never served to a fleet that has another.
app = hr.App("c-build", environment={"cc": subprocess.check_output([CC, "--version"], text=True).splitlines()[0]})


def cc(*arguments: str) -> None:
    """Runs in the attempt's own folder, which has only the files that the call declared."""
    done = subprocess.run([CC, *arguments], cwd=hr.context().workspace, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)


@app.action(cache=True)
def compile_c(source: str, output: str) -> None:
    cc("-O2", "-Wall", "-Iinclude", "-c", source, "-o", output)


@app.action(cache=True)
def link(objects: list[str], output: str) -> str:
    cc(*objects, "-o", output)
    return output


@app.flow
def build(program: str = "build/primes") -> str:
    """The link waits for the compiles because it reads what they write."""
    objects = {source: f"build/{source.removesuffix('.c')}.o" for source in hr.glob("src/**/*.c")}
    for source, output in objects.items():
        compile_c.options(id=source, reads=[source, HEADERS], writes=output)(source, output)
    return link.options(reads=list(objects.values()), writes=program)(list(objects.values()), program)


if __name__ == "__main__":
    project = Path(__file__).with_suffix("")
    with app.connect() if "HEADRACE_URL" in os.environ else app.serve() as client:
        run = client.with_options(workspace=project).start(build)
        program = run.result()
        for node in run.nodes():
            print("cached" if node.cached else "ran   ", node.id, flush=True)
        run.download(project)
    subprocess.run([project / program, "50"], check=True)
