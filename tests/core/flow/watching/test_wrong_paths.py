"""Each case is the source of a body, compiled from text so that it has no source file. `#!` marks the refused line."""

import sys
import textwrap

import pytest

import headrace as hr
from headrace_core.flow.planning.build import build, reference_only
from tests.support.bodies import flow

PRELUDE = """
import collections, contextlib, dataclasses, enum, functools, operator
from contextlib import ExitStack, contextmanager, suppress
import attrs
import headrace as hr
from tests.support.bodies import Page, echo, flow, number, page, text

class Colour(enum.Enum):
    RED = 1
UNSET = object()
"""

VALUE_TESTS = """
def pick(value): return 7 if value is None else value #!
def body(): return pick(echo())
--
def body(): return [1 for value in (None, echo()) if value is not None] #!
--
def body(): return list(filter(lambda value: value is not None, [echo()])) #!
--
def body(): return next(value for value in [echo()] if None is not value) #!
--
def body(): return 1 if page().long is True else 2 #!
--
def body(): return echo() is Colour.RED #!
--
def body(): return operator.is_not(echo(), None) #!
--
def body(): return (found := echo()) is None, found #!
--
def body(real=0): return (real or echo()) is None #!
--
def body(real=0): return (1 if real else echo(1, other=2)) is None #!
--
def body(): return echo(*[1]) is None #!
--
def pick(**given): return given.get("a") is None #!
def body(): return pick(a=echo())
--
def body():
    found = {"a": [Page(echo(), True, [])]}
    return found["a"][0].text is None #!
--
def fetch(): return echo()["owner"]
def body(): return fetch() is None #!
--
def body(): return hr.sleep(1) is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return items.pop() is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return items.pop(1) is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return named.pop("a", 0) is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return named.popitem()[1] is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return queue.popleft() is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return next(iter(named.values())) is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return next(reversed(items), 0) is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return list(named.values())[0] is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return items.copy().pop() is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return items[1:][0] is None #!
--
def body():
    items, named, queue = [0, echo()], {"a": echo()}, collections.deque([echo(), 0])
    return operator.itemgetter(1)(items) is None #!
--
class Picker:
    def get(self, value): return value is None #!
PICKERS = {"one": Picker()}
def body(): return PICKERS["one"].get(echo())
--
@dataclasses.dataclass
class Holder:
    value: object
    def __post_init__(self): self.empty = self.value is None #!
def body(): return Holder(echo())
--
def pick(default, value): return default if value is None else value #!
picker = functools.partial(pick, 7)
def body(): return picker(echo())
--
def body():
    best = None
    for source in (1, 2):
        if best is None: #!
            best = echo(source)
    return best
--
def body(wanted=True):
    found = None
    if wanted: found = echo()
    return number() if found is None else found #!
--
def body():
    match echo(): #!
        case [first, *_]: return first
--
def body():
    match echo(): #!
        case {"a": a}: return a
--
def body():
    match 1, echo():
        case 1, True: return 1 #!
--
def body():
    found = {"a": echo()}
    match found:
        case {"a": None}: return 1 #!
--
def body():
    found = Page(echo(), True, [])
    match found:
        case Page(None): return 1 #!
--
def body(): return hasattr(echo(), "name") #!
--
def body(): return getattr(echo(), "name", []) #!
--
def body(): return callable(echo()) #!
--
def kind(value): return type(value).__name__ #!
def body(): return kind(number())
--
def body(): return list(map(type, [number()])) #!
--
def body():
    with suppress(Exception):
        return echo() is None #!
"""

UNCHECKED = """
@flow
def missing() -> Page: return echo()
@flow
async def later() -> Page: return await echo()
@flow
def busy() -> Page:
    with hr.in_order():
        found = echo()
        number()
    return found
def first(items) -> Page: return next(iter(items), None)
def body(): return {} is None #!
"""

UNPROTECTED = """
def body():
    try: return number() #!
    except ConnectionError: return 0
--
def body():
    try: first = number() #!
    finally: last = text()
    return first, last
--
def fetch(): return number()
def careful():
    try: return fetch() #!
    except: return 0
def body(): return hr.each([1], lambda _: careful())
--
def body():
    try:
        with hr.in_order():
            return [number(n) for n in (1, 2)] #!
    except* OSError: pass
--
inner = flow(lambda: number())
def body():
    try: return inner() #!
    except OSError: raise
--
def body():
    found = echo()
    try: return found["owner"] #!
    except KeyError: return found
--
def body():
    try:
        try: int("x")
        except ValueError as error: return number() #!
    except OSError: return 0
--
def body():
    with contextlib.suppress(OSError): #!
        return number()
--
def body():
    with ExitStack() as stack: #!
        stack.enter_context(suppress(OSError))
        return number()
--
@contextmanager
def ignoring():
    try: yield
    except OSError: pass
def body():
    with ignoring(): #!
        return number()
--
@contextmanager
def server():
    try: yield
    finally: text()
def body():
    with hr.in_order(), server(): #!
        return number()
--
class Transaction:
    def __enter__(self): pass
    def __exit__(self, kind, error, traceback): self.committed = not kind
def body():
    with Transaction(): #!
        return number()
"""

CORRECT = """
def body():
    previous = None
    for _ in range(3):
        previous = echo() if previous is None else echo(previous)
    return previous
--
def body():
    slept = None
    for _ in range(3):
        with hr.after(*([] if slept is None else [slept])):
            slept = hr.sleep(1)
    return slept
--
@flow
def step(previous=None) -> int: return number()
def body():
    previous = None
    for _ in range(3):
        previous = step.child() if previous is None else step.child(previous)
    return previous
--
def pick(value=None): return 7 if value is None else value
def body(): return pick(), pick(number()), pick(page().text)
--
def pick(value=UNSET): return 7 if value is UNSET else value
def body(): return pick(echo())
--
def body():
    values = [echo(), echo()]
    return values[0], [value for value in values if value is not values[0]]
--
def body(limit=None): return echo(echo(), limit is None), (made := list(map(echo, [1]))) is None, made
--
def body(): return getattr(page(), "text"), getattr(1, "missing", (found := echo())), type([found]).__name__
--
@dataclasses.dataclass(frozen=True)
class Record:
    values: list = dataclasses.field(default_factory=list)
@attrs.define
class Other:
    values: list = attrs.Factory(list)
def body(real=None): return Record(echo()).values, Other(echo()).values, real is None
--
def body():
    match "kind", echo():
        case "other", _: return 0
        case "kind", value: return value
--
def body():
    try: count = int("x")
    except ValueError as error: count = number()
    try: int("1")
    except ValueError: return 0
    else: count = number(count)
    try: int('1')
    finally: last = text()
    return count, last, [number(n) for n in (1, 2)]
--
def parse(text):
    try: return int(text)
    except ValueError: return None
def body(): return number(parse("1")), hr.apply(parse, text())
--
def lines():
    try: yield from (1, 2)
    finally: pass
def body(): return [number(n) for n in lines()]
--
@contextmanager
def urgent():
    try:
        with hr.priority(5): yield
    finally: pass
class Timer:
    def __enter__(self): pass
    def __exit__(self, *error): self.done = True
def body():
    with urgent(), Timer(), ExitStack() as stack:
        stack.enter_context(hr.in_order())
        with suppress(ValueError): int("x")
        return number()
"""


def cases(sources):
    return pytest.mark.parametrize("source", sources.split("--"), ids=range(sources.count("--") + 1))


def compiled(source):
    names = {"__name__": "typed_at_a_prompt"}
    exec(PRELUDE, names)
    exec(compile(source, "<stdin>", "exec"), names)
    return flow(names["body"])


def assert_refused(source, code, fix):
    with pytest.raises(hr.HeadraceError) as caught:
        compiled(source).plan()
    assert caught.value.code == code
    assert fix in caught.value.message
    assert caught.value.data["file"] == "<stdin>"
    assert source.splitlines()[caught.value.data["line"] - 1].endswith("#!")


@pytest.fixture(autouse=True)
def prompt_module(monkeypatch):
    """Dataclasses look their module up."""
    monkeypatch.setitem(sys.modules, "typed_at_a_prompt", type(sys)("typed_at_a_prompt"))


@cases(VALUE_TESTS)
def test_a_test_that_the_real_value_could_change_is_refused(source):
    assert_refused(source, "planned_value_computed", "hr.branch")


@pytest.mark.parametrize(
    "value",
    [
        "missing.child()",
        "missing.child().text",
        "later()",
        "busy()",
        "hr.apply(first, [])",
        "hr.branch(echo(), then=page, otherwise=missing.child)",
        "hr.catch(missing.child, lambda failure: page())",
        "hr.first(page, missing.child)",
        "hr.each([1], lambda item: missing.child())[0]",
        "hr.each(hr.apply(first, []).links, lambda link: link)[0]",
        "hr.poll(lambda attempt: missing.child(), until=bool, every=1, attempts=2)",
    ],
)
def test_an_annotation_that_nothing_checks_does_not_answer_a_test(value):
    assert_refused(UNCHECKED.format(value), "planned_value_computed", "hr.branch")


@cases(UNPROTECTED)
def test_a_block_that_cannot_protect_its_call_is_refused(source):
    assert_refused(source, "try_around_call", "hr.catch")


@cases(CORRECT)
def test_correct_code_is_planned_as_if_unwatched(source):
    body = compiled(source)
    assert build(body, {}, reference_only).graph == build(body, {}, reference_only, rebuilding=True).graph


def test_a_test_is_found_in_a_function_too_long_for_short_jumps():
    filler = "".join(f"v{n} = {n}.5\n" for n in range(300))
    body = f"found = echo()\nif found is None: #!\n{textwrap.indent(filler, ' ')}return found"
    assert_refused(f"def body():\n{textwrap.indent(filler + body, ' ')}", "planned_value_computed", "hr.branch")


def test_a_body_with_nothing_suspect_is_not_traced():
    tracers = []
    source = """
def fetch(n): return Page(text(), True, [number(n)])
def body(note=None):
    if note is not None: note([])
    with hr.in_order():
        return hr.each([fetch(n) for n in range(2)], lambda page: number.options(id="n")(page.links[0]))
"""
    build(compiled(source), {"note": lambda _: tracers.append(sys.gettrace())}, reference_only)
    assert tracers == [sys.gettrace()]


def test_a_debugger_sees_the_body_and_keeps_its_place():
    seen, outer = [], sys.gettrace()

    def debugger(frame, event, argument):
        seen.append(frame.f_code.co_name)

    sys.settrace(debugger)
    try:
        assert_refused("def body(): return echo() is None #!", "planned_value_computed", "hr.branch")
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(outer)
    assert "body" in seen


def test_a_helper_that_is_defined_again_is_read_again():
    body = compiled("def pick(value): return value\ndef body(): return pick(echo())")
    body.plan()
    exec("def pick(value): return value is None", body.fn.__globals__)
    with pytest.raises(hr.HeadraceError, match="is None"):
        body.plan()
