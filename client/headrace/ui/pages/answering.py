"""The Inbox, and the page of one card, on which every answer, approval and rejection ends."""

from functools import partial
from typing import Any

from starlette.responses import Response

from headrace.inputs import parsing
from headrace.runs.previews import Previews
from headrace.runs.status import Waiting
from headrace.ui import queries
from headrace.ui.approvals import planned_calls, proposal, with_arguments
from headrace.ui.cards import Card, cards, ending, find_card
from headrace.ui.forms.form import Form
from headrace.ui.pages.frame import Routes, page, posted
from headrace.ui.responses import redirect
from headrace.ui.visit import Visit
from headrace_core import names
from headrace_core.errors import HeadraceError

_CARD_BYTES = 4096
_WHOLE_BYTES = 16 << 20


def _inbox(visit: Visit) -> Response:
    found, runs = queries.waiting_for_people(visit), []
    for each in found.items:
        previews = Previews(visit.connection, each.shown.masker, _CARD_BYTES)
        arguments = previews.arguments(queries.arguments_of(each.snapshot))
        runs.append((each, arguments, cards(each.snapshot, each.attention.waiting, previews)))
    return page(visit, "inbox", inbox=found, runs=runs)


def _card(visit: Visit) -> Card:
    given = visit.form or visit.request.query_params
    return find_card(visit.snapshot, visit.shown, visit.previews, given.get("node", ""), given.get("asked", ""))


def _show(visit: Visit, card: Card | None = None, error: HeadraceError | None = None) -> Response:
    verdict = _verdict(visit)  # Before the card is read, or an answer that is accepted in between would seem refused.
    card = card or _card(visit)
    return page(
        visit,
        "card",
        error,
        path="/run/card",
        query={"id": card.run, "node": card.node, "asked": card.asked},
        notice=None,
        verdict=verdict,
        run=queries.run_detail(visit),
        card=card,
        plan=proposal(visit) if card.wait else None,
        ending=None if card.wait else ending(visit.snapshot, visit.shown, card),
    )


def _verdict(visit: Visit) -> str | None:
    """A stored answer has been "heard" once its inbox is empty. If its card is still open then, it was refused."""
    if (verdict := visit.query("verdict")) != "queued":
        return verdict
    return verdict if visit.connection.store.inbox_ages([names.partition(visit.needed("id"))]) else "heard"


def _answer(visit: Visit) -> Response:
    card = _card(visit)
    if not (card.wait and card.wait.token):
        return _done(visit, card, "closed")
    if card.form:
        card.form = Form(card.form.root, visit.form)
        if card.form.reshape():
            return _show(visit, card)
    try:
        verdict = visit.client.complete(card.wait.token, _value(card.form, card.wait))
    except HeadraceError as error:
        if card.form:
            card.form.refused(error)
        now = _card(visit := visit.afresh())  # the refusal may have spent the last attempt
        now.form = card.form
        return _show(visit, now, error)
    return _done(visit, card, verdict)


def _value(form: Form | None, wait: Waiting) -> Any:
    if not (form and wait.schema is not None):
        return None
    value = form.read()
    form.check(parsing.problems(value, wait.schema, f"the value for {wait.name!r}"), "invalid_signal")
    return value


def _decide(visit: Visit, rejecting: bool) -> Response:
    card = Card(visit.needed("id"), "", visit.form.get("digest", ""))
    try:
        run = visit.run()
        verdict = run.reject(card.asked, visit.form.get("note", "").strip()) if rejecting else run.approve(card.asked)
    except HeadraceError as error:
        return _show(visit, card, error)
    return _done(visit, card, verdict)


def _done(visit: Visit, card: Card, verdict: str) -> Response:
    return redirect(visit.url("/run/card", id=card.run, node=card.node, asked=card.asked, verdict=verdict))


def _calls(visit: Visit) -> Response:
    previews = Previews(visit.connection, visit.shown.masker, _WHOLE_BYTES)
    calls = queries.page(visit, planned_calls(visit.snapshot), length=20)
    shown = with_arguments(calls.items, visit.snapshot, previews)
    return page(visit, "calls", run=queries.run_detail(visit), calls=calls, shown=shown)


ROUTES: Routes = [
    ("GET", "/inbox", _inbox),
    ("GET", "/run/card", _show),
    ("GET", "/run/calls", _calls),
    *posted("/run/answer", _answer, "/run"),
    *posted("/run/approve", partial(_decide, rejecting=False), "/run"),
    *posted("/run/reject", partial(_decide, rejecting=True), "/run"),
]
