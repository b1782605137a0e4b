"""Which question a person means, on the command line or over HTTP.

People repeat a command, or act on what they read a while ago. So a name will do only if it can't stand for another
question that the run has asked. A question's id always does.
"""

import re
from collections.abc import Callable

from headrace import sending
from headrace.runs import repeats, wait_text
from headrace.runs.masked import MaskedRun
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import Status, Waiting
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Wait, subject
from headrace_core.messages import FINISHED, Author
from headrace_core.records import Reason

_ID = re.compile(r".+@[0-9a-f]{8}")
_MOST_SHOWN = 10


class Answering:
    """One look at a run, and the answer or the signal that follows from it."""

    def __init__(self, connection: Connection, run: str, author: Author, command: Callable[..., str]) -> None:
        """`command` makes a line for a shell, of the words after `headrace`."""
        self._connection = connection
        self._run = run = _meant_run(connection, run)
        self._author = author
        self._command = command
        self._began = sending.time_of_answer(connection, run)  # First, so a question that the look misses is later.
        self.snapshot = Snapshot(connection, run)
        self.status = self.snapshot.status()

    def too_late(self, given: str | None, read: Callable[[Waiting], object]) -> str | None:
        """The verdict, if `given` is the id of a question that has closed. `read` gives the answer for a question."""
        if not given or not _ID.fullmatch(given) or matching(self.status.waiting, given):
            return None
        return repeats.verdict_by_id(self._connection, self.snapshot, given, read)

    def too_late_by_name(self, name: str | None, read: Callable[[Waiting], object]) -> str | None:
        """The verdict that its id would get, if the run has ended and asked just one question of that name.

        While it goes on, the answer may be meant for a question that is still to come.
        """
        if self.status.state not in FINISHED:
            return None
        return self.too_late(name and repeats.only_question(self._connection, self.snapshot, name), read)

    def check_children(self) -> None:
        """Refuse, with their commands, if the questions are those of its children."""
        for child in wait_text.children(self._connection, self.status):
            if questions := matching(child.waiting, None):
                why = f"Run {self._run} has no such question open, but its child run {child.id} is asking."
                raise self._refusal("answer_not_open", why, questions, child)

    def question(self, given: str | None) -> Waiting | None:
        """The open question that has that id, name or node, or else the only one. It refuses to guess."""
        open = matching(self.status.waiting, None)
        meant = matching(open, given)
        if len(meant) > 1:
            raise self._refusal("ambiguous_signal", "Several questions are open. Give the id of one.", meant)
        if meant and given != meant[0].question and self._may_mean_another(meant[0], given):
            why = f"Run {self._run} has asked another question that this could be meant for. Give the question's id."
            raise self._refusal("ambiguous_signal", why, meant)
        if not meant and given and _ID.fullmatch(given) and not self._has_wait(given):
            if not open:
                self.check_children()
            why = f"The question {given!r} of run {self._run} isn't open. Check the id, which a retry may have changed."
            raise self._refusal("answer_not_open", why, open)
        return meant[0] if meant else None

    def send(self, to: Waiting | str, value: object) -> str:
        """To an open wait, or by name. A name never reaches a question that has opened since the look."""
        name, token, sent = (to, "", self._began) if isinstance(to, str) else ("", to.token or "", None)
        return sending.signal(self._connection, self._run, name, token, value, None, self._author, sent)

    def _may_mean_another(self, wait: Waiting, given: str | None) -> bool:
        header, rows = self.snapshot.header, self.snapshot.rows
        assert header
        has_forgotten = bool(header.round or header.rewinds or self.snapshot.row(wait.node).earlier_attempts)
        if given == wait.node and not has_forgotten:  # Only a new round or a retry uses a node's id again.
            return False
        asked = {(subject(row.node.op), row.prompt) for row in rows if row.prompt is not None}
        prompts = header.prompts or {}
        names = {wait.name} if given else {name for name, _ in asked} | prompts.keys()
        if len(names) > 1 or any(name in names and prompt != wait.prompt for name, prompt in asked):
            return True
        # The header has only so many names, and none from 0.1.0. What the run has forgotten may then differ.
        return not prompts[wait.name] if wait.name in prompts else has_forgotten

    def _has_wait(self, name: str) -> bool:
        return any(isinstance(op, Wait) and op.name == name for op in self.snapshot.ops)

    def _refusal(self, code: str, why: str, questions: list[Waiting], child: Status | None = None) -> HeadraceError:
        mask, lines, shown = MaskedRun(self._connection, self.snapshot).masker.text, [why], []
        for wait in questions[:_MOST_SHOWN]:
            prompt = mask(wait.prompt or "")
            command = self._command(*wait_text.remedy(child or self.status, wait)) + wait_text.placeholder(wait)
            lines += [f"Open now, at {wait.node}: {prompt!r}", f"  {command}"]
            shown.append({"question": wait.question, "prompt": prompt})
        return HeadraceError(code, "\n".join(lines), {"open": shown})


def _meant_run(connection: Connection, run: str) -> str:
    """A `client.send` that no scheduler has seen yet stands for the run that has its key."""
    (head,) = connection.runs.heads([run])
    is_on_its_way = head and head.origin.message and head.header is None
    return (connection.runs.receiving(head.origin.key) if head and is_on_its_way else None) or run


def matching(waits: list[Waiting], given: str | None) -> list[Waiting]:
    questions = (wait for wait in waits if wait.reason == Reason.PERSON)
    return [wait for wait in questions if given in (None, wait.question, wait.name, wait.node)]
