"""Signing in with an access token, and out."""

from starlette.responses import Response

from headrace.ui.access.users import unreachable
from headrace.ui.pages.frame import Routes, posted
from headrace.ui.responses import html, redirect
from headrace.ui.visit import Visit
from headrace_core.errors import HeadraceError


def _login(visit: Visit) -> Response:
    back = visit.form.get("back", "")
    # Only to one of our own pages, so that a crafted link can't send a person elsewhere.
    ours = back.partition("?")[0] in {visit.url(route.path) for route in visit.request.app.routes}
    response = redirect(back if ours else visit.url("/"))
    try:
        accepted = visit.access.sign_in(visit.request, response, visit.form.get("token", "").strip())
    except HeadraceError as error:
        raise unreachable(error) from None
    return response if accepted else html(visit.request, "login", 401, back=back, wrong=True)


def _logout(visit: Visit) -> Response:
    response = redirect(visit.url("/"))
    try:
        visit.access.sign_out(visit.request, response)
    except HeadraceError as error:
        raise unreachable(error) from None
    return response


ROUTES: Routes = [*posted("/login", _login, "/"), *posted("/logout", _logout, "/")]
