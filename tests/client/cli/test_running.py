import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.fleet import HEADRACE, Process, environment
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import eventually

NASTY = "[bold]x[/nope]\x1b[2J\x9b\u202e"


def test_run_prints_the_result_and_counts_what_the_cache_served(headrace, either_store):
    first, second = headrace("run", "total", "n=20", "--run-id", "one"), headrace("run", "total", "n=20", "--json")
    assert (first.code, first.out, second.json) == (0, "41\n", 41)
    assert re.search(r"Run one succeeded in .*: 2 computed, 0 cached\.", first.err)
    assert "1 computed, 1 cached" in second.err


def test_arguments_are_read_by_their_annotations(headrace, shop):
    words = ["text=007", "day=2026-02-01", 'items=[{"name": "a=b", "price": "1.10"}]', "flag=true"]
    assert headrace("run", "kinds", *words).json == ["'007'", "datetime.date(2026, 2, 1)", "Decimal('1.10')", "True"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["totl"], "Did you mean 'total'"),
        (["total"], "'n'"),
        (["total", "5"], "name=value"),
        (["total", "n=five"], "argument 'n' of total"),
        (["total", "m=5"], "no parameter 'm'"),
        (["total", "n=1", "n=2"], "twice"),
    ],
)
def test_a_wrong_flow_or_argument_is_refused_before_a_store_is_made(headrace, shop, tmp_path, words, expected):
    for command in ("run", "start", "plan"):
        outcome = headrace(command, *words)
        assert (outcome.code, expected in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / ".headrace").exists()


def test_a_failure_shows_the_node_and_the_actions_own_traceback(headrace, either_store):
    outcome = headrace("run", "brittle", "needs=glue")
    assert (outcome.code, outcome.out) == (1, "")
    assert "Failed at root.fragile" in outcome.err
    assert 'raise ValueError(f"no {needs}")' in outcome.err
    assert "headrace_worker" not in outcome.err


def test_what_actions_print_stays_out_of_the_result(headrace, shop):
    outcome = headrace("run", "noisy")
    assert outcome.out == "7\n"
    assert "from print\nfrom a program\n" in outcome.err


def test_users_text_cannot_drive_the_terminal_and_json_keeps_it_whole(headrace, shop):
    shown = [
        headrace("run", "echo", f"text={NASTY}"),
        headrace("run", "fragile", f"needs={NASTY}"),
        headrace("status", "last"),
        exact := headrace("run", "echo", f"text={NASTY}", "--json"),
    ]
    for outcome in shown:
        assert "[bold]x[/nope]" in outcome.out + outcome.err
        assert not set(outcome.out + outcome.err) & set("\x1b\x9b\u202e")
    assert exact.json == NASTY


def test_files_go_in_by_workspace_and_come_back_by_out(headrace, shop, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "in.txt").write_text("quiet")
    assert "1 file changed in built" in headrace("run", "loud", "--workspace", "source", "--out", "built").err
    assert (tmp_path / "built" / "out.txt").read_text() == "QUIET"
    assert headrace("plan", "loud", "--workspace", "source", "--cached", "--json").json == ["root.shout"]


def test_result_carries_a_started_run_to_its_end(headrace, either_store):
    id = headrace("start", "total", "n=2", "--priority", "3", "--tag", "a", "--tag", "b", "--json").json["id"]
    assert headrace("result", id).out == "5\n"
    status = headrace("status", id, "--json").json
    assert (status["priority"], sorted(status["tags"])) == (3, ["a", "b"])


def test_a_derived_id_joins_the_same_run(headrace, shop):
    ids = [headrace("start", "total", pair, "--derive-id").out for pair in ("n=1", "n=1", "n=2")]
    assert ids[0] == ids[1] != ids[2]


def test_without_the_code_arguments_are_read_by_the_published_schemas(headrace, served, app_name, monkeypatch):
    monkeypatch.delenv("HEADRACE_APP")
    assert headrace("run", "--app-name", app_name, "echo", "text=12", "--json").json == "12"
    assert headrace("run", "--app-name", app_name, "total", "n=12").json == 25
    assert headrace("start", "--app-name", app_name, "total", "n=x").code == 2


def test_a_timeout_leaves_the_run_alone(headrace, shop):
    outcome = headrace("run", "gated", "--run-id", "g", "--timeout", "50ms")
    assert (outcome.code, "headrace status g" in outcome.err) == (1, True)
    assert headrace("signal", "g", "word", "late", "--wait").out == "late\n"


def test_a_store_that_is_away_exits_with_1_and_hides_its_password(headrace, shop):
    outcome = headrace("runs", "--url", f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert (outcome.code, "store_unavailable" in outcome.err, "hunter2" in outcome.err) == (1, True, False)


@pytest.fixture
def interrupted(shop, tmp_path):
    def interrupt(*words, saying):
        command = [*HEADRACE, "run", "-A", shop, "slow", f"until={tmp_path / 'go'}", "--run-id", "s", *words]
        with Process(command, tmp_path, tmp_path / "log") as process:
            eventually(lambda: (tmp_path / "go.began").exists() and "Run s of slow" in process.log)
            process.send(signal.SIGINT)
            eventually(lambda: saying in process.log)
            (tmp_path / "go").touch()
            assert process.wait() == 130
            assert "Traceback" not in process.log

    return interrupt


def test_ctrl_c_pauses_an_embedded_run_until_it_is_asked_for(headrace, interrupted):
    interrupted(saying="s --wait")
    headrace("run", "total", "n=1")
    assert [node["state"] for node in headrace("status", "s", "--json").json["nodes"]][-1] != "succeeded"
    assert headrace("resume", "s", "--wait").out == "held\n"


@pytest.fixture
def paying(shop, tmp_path):
    """A process that Ctrl-C has reached during an irreversible attempt."""
    command = [*HEADRACE, "run", "-A", shop, "pay", "until=go", "--run-id", "p"]
    with Process(command, tmp_path, tmp_path / "log") as process:
        eventually(lambda: (tmp_path / "go.began").exists() and "Run p of pay" in process.log)
        process.send(signal.SIGINT)
        eventually(lambda: "outcome of pay would then be unknown" in process.log)
        assert "Waiting for 1 running attempt to finish: pay." in process.log
        yield process


def test_ctrl_c_waits_for_a_running_attempt_and_its_result_is_kept(headrace, paying, tmp_path):
    (tmp_path / "go").touch()
    assert paying.wait() == 130
    resumed = headrace("resume", "last", "--wait")
    assert (resumed.code, resumed.out) == (0, "held\n")


@pytest.mark.chaos
def test_a_second_ctrl_c_abandons_the_attempt(headrace, paying):
    paying.send(signal.SIGINT)
    assert (paying.wait(), "abandoned" in paying.log, "Traceback" in paying.log) == (130, True, False)
    resumed = headrace("resume", "p", "--wait")
    assert (resumed.code, "headrace settle p root.pay" in resumed.err) == (1, True)


def test_a_refusal_in_a_body_is_shown_alone(headrace, shop):
    outcome = headrace("run", "iffy")
    assert (outcome.code, "hr.branch" in outcome.err, "Traceback" in outcome.err) == (1, True, False)
    assert "with_options" not in headrace("run", "loud").err


def test_the_app_may_come_before_the_command(headrace, shop, monkeypatch):
    monkeypatch.delenv("HEADRACE_APP")
    for before in (["-A", shop], [f"--app={shop}", "--url", "sqlite:///other.db"], [f"-A{shop}"]):
        assert headrace(*before, "run", "total", "n=1", "--priority", "-1").out == "3\n"
    assert headrace("-A", shop).code == headrace("-A").code == headrace("runs", "-A").code == 2
    assert "No such command" in headrace("-A", shop, "rnu").err


def test_ctrl_c_leaves_a_fleets_run_going(served, redis_url, interrupted):
    interrupted("--url", redis_url, saying="Run s goes on")
    assert served.get("s").result(20) == "held"


def test_a_terminal_gets_live_progress_with_the_command_that_ends_a_wait(headrace, shop, tmp_path):
    ours, theirs = pty.openpty()
    command, env = [*HEADRACE, "run", "asking", "--run-id", "q"], environment({"HEADRACE_APP": shop, "TERM": "xterm"})
    with (
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=theirs) as process,
        open(ours, "rb", 0) as tty,
    ):
        os.close(theirs)
        try:
            seen = b""
            while not re.search(rb"headrace answer q ship@\w{8} yes\|no", seen):
                seen += tty.read(4096)
            assert headrace("answer", "q", "yes").out == "accepted\n"
            with suppress(OSError):  # how Linux ends a terminal
                while more := tty.read(4096):
                    seen += more
            assert process.stdout.read() == b"shipped\n"
        finally:
            process.kill()
    assert "✓" in seen.decode()


def test_a_run_is_started_for_a_time(headrace, shop, waiting_run):
    id = waiting_run("add", "a=1", "--at", "2999-01-31T09:00+02:00")
    assert headrace("status", id, "--json").json["waiting"][0]["until"].startswith("2999-01-31T07:00")
    assert headrace("run", "add", "a=1", "--at", "2001-01-31 09:00").out == "2\n"
    assert "is not a time" in headrace("start", "add", "a=1", "--at", "noon").err


def test_a_captured_run_says_that_no_scheduler_is_up(headrace, shop, redis_url):
    said = headrace("run", "total", "n=1", "--url", redis_url, "--json", "--timeout", "1s")
    assert ("Waiting for a scheduler that has the flow total" in said.err, "Waiting" in said.out) == (True, False)


def test_a_run_says_why_services_refuse_its_store(headrace, shop, tmp_path):
    with RedisServer(tmp_path / "lax", "--appendonly", "no") as lax:
        said = headrace("run", "total", "n=1", "--url", lax.url, "--timeout", "1s").err
    assert (said.count("services refuse this store"), "appendonly yes" in said) == (1, True)
