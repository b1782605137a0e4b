"""The API page has every public name, with the signature that the code has."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import headrace as hr
from headrace import plan, testing
from headrace.starts.options import StartOptions
from headrace_core.flow.declarations.options import ActionOptions, CallOptions, FlowOptions

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text()
SECTIONS = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL))
OWNERS = {
    "app": hr.App("reference"),
    "action": hr.Action,
    "flow": hr.Flow,
    "queue": hr.DurableQueue,
    "client": hr.Client,
    "run": hr.Run,
    "plan": hr.Plan,
    "engine": testing.Engine,
}
FOR_THE_SERVICES = {
    "app": {"register", "find", "runnables", "prepare", "keyed_run_id", "check_building"},
    "action": {"record", "run_body", "look_ahead"},
    "flow": {"run_body", "look_ahead"},
    "engine": set(dir(hr.Client)),
}


def spelling(function):
    """A signature as the page writes it: without `self`, annotations or `/`."""
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = getattr(each.default, "__name__", repr(each.default)).removeprefix("datetime.").replace("'", '"')
        words.append(stars + each.name + ("" if each.default is each.empty else f"={re.sub('^<.*>$', '…', default)}"))
    return ", ".join(word for word in words if word != "self")


def absent(names, text, before=""):
    return [name for name in names if not re.search(rf"`(@|with )?{re.escape(before + name)}[`(]", text)]


def test_every_export_is_there():
    assert absent(hr.__all__, PAGE, "hr.") == []
    assert absent(plan.__all__, SECTIONS["Plans"]) == []
    assert absent(testing.__all__, SECTIONS["Testing"]) == []


@pytest.mark.parametrize("owner", OWNERS)
def test_every_method_is_there(owner):
    methods = {name for name, member in inspect.getmembers(OWNERS[owner], callable) if not name.startswith("_")}
    assert absent(methods - FOR_THE_SERVICES.get(owner, set()), PAGE, f"{owner}.") == []


@pytest.mark.parametrize(
    ("section", "names"),
    [
        ("App", list(inspect.signature(hr.App).parameters)[1:]),
        ("Actions", [*ActionOptions.__annotations__, *CallOptions.__annotations__]),
        ("Actions", [name for name in vars(hr.Context) if not name.startswith("_")]),
        ("Flows", FlowOptions.__annotations__),
        ("Plans", [field.name for field in dataclasses.fields(hr.Plan) if field.name != "codec"]),
        ("Client", StartOptions.__annotations__),
        *(("Run", [f.name for f in dataclasses.fields(r)]) for r in (hr.Status, hr.Waiting, hr.NodeStatus, hr.Failure)),
    ],
)
def test_every_option_and_field_is_in_its_section(section, names):
    assert absent(names, SECTIONS[section]) == []


def test_signatures_are_those_of_the_code():
    calls = re.findall(r"`(@|with )?(\w+)\.(\w+)\(([^`]*)\)`", PAGE)
    assert len(calls) > 60
    for how, owner, name, written in calls:
        actual = spelling(getattr((OWNERS | {"hr": hr})[owner], name))
        if "..." not in written:
            assert written == (actual.removeprefix("fn=None, ") if how == "@" else actual), f"{owner}.{name}"
