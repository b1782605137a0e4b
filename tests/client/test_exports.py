import subprocess
import sys

import headrace as hr

EXPORTS = """
    DERIVED MISSING Action App AsyncClient AsyncRun Cache Client Closed Context Debounce
    DurableQueue Event Failure Filegroup Flow Glob
    HeadraceError Limit Message Missing NoEffect NodeFailed NodeStatus Plan Questions Refused ResultTimeout Retry
    RetryAfter Revision Run RunCancelled RunFailed ScheduleStatus Status
    StreamItem Tree Unique Waiting
    aconnect after apply ask branch catch connect context each emit first glob in_order
    no_effect once patched poll priority receive sleep token value wait_for
"""
HEAVY = "headrace_scheduler headrace_worker headrace.cli headrace.ui redis pydantic structlog asyncio dramatiq rich"
HEAVY += " headrace_core.fingerprint.api"


def test_the_exports_are_deliberate():
    assert [name for name in hr.__all__ if hasattr(hr, name)] == EXPORTS.split()


def test_importing_and_declaring_load_nothing_heavy():
    program = "import sys, headrace as hr; hr.App('a').action(len, retry=hr.Retry()); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & set(HEAVY.split())


def test_a_body_may_be_the_first_to_need_a_fingerprint(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import headrace as hr\n"
        "app = hr.App('a')\n"
        "one = app.action(lambda: 1, name='one')\n"
        "print(len(app.flow(lambda: hr.apply(lambda x: x + 1, one()), name='two').plan().nodes))\n"
    )
    assert subprocess.run([sys.executable, program], capture_output=True, text=True, check=True).stdout == "2\n"
