import pytest

import headrace as hr
from headrace.cli.progress.report import View
from headrace.cli.target import Target
from headrace.runs.snapshot import Snapshot
from tests.support.dashboard import dashboard
from tests.support.waiting import eventually


@pytest.mark.parametrize("by", ["token", "name"])
def test_a_question_shows_that_its_answer_is_queued(app_name, redis_url, by):
    app = hr.App(app_name)

    @app.flow
    async def chat(answers: list[bool]) -> list[bool]:
        answers = [*answers, await hr.ask("ok", "Go on?", bool)]
        return answers if len(answers) == 2 else chat.to(answers)

    def following():
        return ([wait.answered for wait in item.open] for item in run.stream(questions=True))

    def offers():
        said = "\n".join(View.of(client.connection, id).waits(Target()))
        return "headrace answer" in said, 'data-state="open"' in http.get(f"/run?id={id}").text

    with app.connect(redis_url) as client, dashboard(client) as http:
        id = (run := client.start(chat, [])).id
        for round in (1, 2):
            with app.serve(redis_url):
                (question,) = eventually(lambda at=round: (now := run.status()).round == at and now.waiting)
            live = following()
            assert (next(live), offers()) == ([False], (True, True))
            assert (client.complete(question.token, True) if by == "token" else run.signal("ok", True)) == "queued"
            assert (next(live), next(following()), offers()) == ([True], [True], (False, False))
            assert len(Snapshot(client.connection, id).answer_marks) == 1
        with app.serve(redis_url):
            assert run.result(20) == [True, True]
