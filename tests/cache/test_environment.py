import pytest

import headrace as hr


def compile_source(source: str) -> str:
    return source.upper()


@pytest.mark.parametrize(
    ("environment", "options", "served"),
    [
        ({"cc": "14", "ld": "2"}, {}, True),
        ({"ld": "2", "cc": "14"}, {"priority": 5, "retry": hr.Retry(), "timeout": 60}, True),
        ({"cc": "15", "ld": "2"}, {}, False),
        ({"cc": "14", "ld": "2"}, {"capabilities": ["net:get"]}, False),
        ({"cc": "14", "ld": "2"}, {"version": 2}, False),
    ],
)
def test_a_key_holds_what_can_change_a_result_and_no_scheduling(tmp_path, environment, options, served):
    def cached(environment, options):
        app = hr.App("build", environment=environment)
        action = app.action(compile_source, cache=True, **options)
        with app.serve(f"sqlite:///{tmp_path / 'store.db'}") as client:
            run = client.start(action, "main")
            assert run.result(20) == "MAIN"
            return run.nodes()[0].cached

    assert not cached({"cc": "14", "ld": "2"}, {})
    assert cached(environment, options) == served
