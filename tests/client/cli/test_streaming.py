from tests.support.fleet import own_app

TALKER = """
import headrace as hr

app = hr.App("talker")


@app.action
def talk():
    yield "red \\x1b[31m"
    yield {"password": "hunter2-hunter2"}
"""


def test_run_prints_the_stream_harmlessly_on_standard_error(headrace, tmp_path, app_name):
    outcome = headrace("run", "-A", own_app(TALKER, tmp_path, app_name), "talk", "--json")
    assert len(outcome.json) == 2
    assert 'talk | red \\x1b[31m\ntalk | {"password": "***"}\n' in outcome.err
