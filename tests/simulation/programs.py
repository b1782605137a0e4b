"""Random programs, as nested tuples, and the app whose flows turn them into plans.

Every expression gives an int. Each call has a `tag`, and a `salt` that tells its legs apart, so the two name it.
"""

import random
from functools import partial
from itertools import count
from zlib import crc32

import headrace as hr


class Boom(Exception):
    """Raised every time, and caught by the `catch` blocks that catch anything."""


class Outage(Exception):
    """Caught by none. It passes, so a retry of the run gets further."""


CAUGHT = (Boom, "wait_timed_out")
CONCURRENCY, RATE, PER = 2, 2, 0.5
RETRY = hr.Retry(attempts=3, initial=0.05, jitter=0.5, never=Boom)

app = hr.App("simulation", retention=10**7)


def _step(tag: int, salt: int, mood: str, x: int):
    """The simulated workers stand in for this."""


OPTIONS = {
    "plain": {},
    "bulky": {"timeout": 2, "retry": RETRY},
    "retried": {"retry": RETRY},
    "timed": {"retry": RETRY, "timeout": 2},
    "cached": {"cache": True},
    "limited": {"limit": hr.Limit("pool", concurrency=CONCURRENCY), "retry": RETRY},
    "rated": {"limit": hr.Limit("rate", rate=RATE, per=PER)},
    "reserve": {"tier": "compensable"},
    "book": {"tier": "compensable", "retry": RETRY, "timeout": 2},
    "charge": {"tier": "irreversible", "idempotency_key": True, "retry": RETRY},
    "launch": {"tier": "irreversible", "timeout": 2, "retry": hr.Retry(initial=0.05, on=hr.NoEffect)},
    "post": {"tier": "irreversible", "limit": hr.Limit("post", concurrency=1, rate=4 * RATE, per=PER)},
}
ACTIONS = {name: app.action(_step, name=name, **options) for name, options in OPTIONS.items()}
COMPENSABLE, IRREVERSIBLE = ("reserve", "book"), ("charge", "launch", "post")
_ANYWHERE = [name for name in ACTIONS if name != "post"]


def mix(*values):
    return crc32(repr(values).encode())


def spread(seed, width):
    return [mix(seed, position) for position in range(width)]


def is_odd(value):
    return value % 2 == 1


def forget(_):
    return mix()


def unpad(padded):
    return padded[0]


def round_of(flow, rounds, x, salt):
    value = build(rounds[0], [x], salt)
    return flow.to(rounds[1:], value, salt) if len(rounds) > 1 else value


@app.flow
def strict(rounds, x, salt):
    return round_of(strict, rounds, x, salt)


@app.flow(keep_going=True)
def tolerant(rounds, x, salt):
    return round_of(tolerant, rounds, x, salt)


@app.flow(idempotency_key=lambda rounds, x, salt: mix(rounds, x, salt))
def shared(rounds, x, salt):
    return round_of(strict, rounds, x, salt)


@app.flow
def reader(heard, wanted, fails):
    """For `mail.py`. Its second arm takes a message if there is one to spare, and never wins."""
    if len(heard) == wanted:
        return hr.wait_for("never", timeout=0.01) if fails else None

    def go_on():
        number = won[1][0]
        with hr.after(hr.emit(number)):
            return reader.to([*heard, number], wanted, fails)

    take = partial(hr.receive, "numbers", tuple[int, bytes])
    won = hr.first(next=take, greedy=lambda: [take(), hr.wait_for("never")], idle=lambda: hr.sleep(0.2))
    return hr.branch(won[1], then=go_on)


PATIENCE = 1e8
"""A timeout that never passes. Without one, an arm's wait would end with the failures of the other arms."""


def build(expression, env, salt):
    def sub(inner, *bound, salt=salt):
        return build(inner, [*env, *bound], salt)

    match expression:
        case ("var", position):
            return env[position]
        case ("call", "cached", _, mood, argument):
            return ACTIONS["cached"](0, 0, mood, sub(argument))
        case ("call", action, tag, mood, argument):
            value = ACTIONS[action](tag, salt, mood, sub(argument))
            return hr.apply(unpad, value) if action == "bulky" else value
        case ("all", parts):
            return hr.apply(mix, *map(sub, parts))
        case ("let", first, then):
            value = sub(first)
            return hr.apply(mix, value, sub(then, value))
        case ("after", first, then):
            value = sub(first)
            with hr.after(value):
                return hr.apply(mix, value, sub(then))
        case ("branch", condition, then, otherwise):
            return hr.branch(hr.apply(is_odd, sub(condition)), then=lambda: sub(then), otherwise=lambda: sub(otherwise))
        case ("catch", catches, body, handler):
            return hr.catch(lambda: sub(body), lambda _: sub(handler), errors=CAUGHT if catches else KeyError)
        case ("each", source, width, concurrency, leg):
            items = hr.apply(spread, hr.apply(mix, sub(source), salt), width)
            return hr.apply(mix, hr.each(items, lambda item: sub(leg, item, salt=item), concurrency=concurrency))
        case ("poll", needed, attempts, leg):

            def check(attempt):
                own = hr.apply(mix, salt, attempt)
                return attempt, sub(leg, salt=own), own

            return hr.poll(
                check,
                until=lambda reading: reading[0] >= needed,
                every=0.1,
                attempts=attempts,
                on_timeout="return-last",
            )[1]
        case ("first", tag, arms):
            # Any arm may win, so the ledger judges the winner, and the rest of the program doesn't depend on it.
            name, value = hr.first(**{f"arm{place}": partial(sub, arm) for place, arm in enumerate(arms)})
            return hr.apply(forget, ACTIONS["plain"](tag, salt, "fine", hr.apply(mix, name, value)))
        case ("receive", tag):
            return hr.receive(f"message {tag}", int, timeout=PATIENCE)
        case ("sleep", seconds):
            with hr.after(hr.sleep(seconds)):
                return hr.apply(mix)
        case ("wait", "ask", tag):
            return hr.ask(f"ask {tag}", "Which?", int)
        case ("wait", mood, tag):
            return hr.wait_for(f"{mood} {tag}", int, timeout=0.3 if mood == "never" else PATIENCE)
        case ("async", inner) | (("try" | "finally" | "timeout", *_) as inner):
            return app.flows["spliced"](inner, env, salt)
        case ("planned", inner):
            return sub(inner)
        case ("child", flow, rounds, argument):
            value = sub(argument)
            twins = 2 if flow == "shared" else 1
            return hr.apply(mix, *(app.flows[flow].child(rounds, value, salt) for _ in range(twins)))
    raise AssertionError(expression)


class Generator:
    """Each program draws on a random few of the constructs, so that rare combinations come up often."""

    KINDS = ("call", "all", "let", "after", "branch", "catch", "each", "poll", "sleep", "wait", "child")
    KINDS += ("first", "receive")

    def __init__(self, chance: random.Random):
        self._chance = chance
        self._tags = count(1)
        self._kinds = ["call", "call", *chance.sample(self.KINDS, chance.randint(3, 7))]
        self._kinds += chance.sample(["async", "planned", "try", "finally", "timeout"], chance.choice([0, 1, 3]))
        self._actions = [*chance.sample(_ANYWHERE, chance.randint(1, 5)), *chance.choice([(), COMPENSABLE])]
        self._moods = ["fine"] * chance.choice([4, 10]) + chance.sample(["flaky", "boom", "outage", "outage"], 3)

    def rounds(self, depth):
        return tuple(self._expression(depth, 1) for _ in range(self._chance.choice([1, 1, 1, 2])))

    def _expression(self, depth, bound):
        chance = self._chance

        def sub(more=0):
            return self._expression(depth - 1, bound + more)

        if depth < 0 or (depth == 0 and chance.random() < 0.3):
            return ("var", chance.randrange(bound))
        match kind := "call" if depth == 0 else chance.choice(self._kinds):
            case "call":
                return (kind, chance.choice(self._actions), next(self._tags), chance.choice(self._moods), sub())
            case "all":
                return (kind, tuple(sub() for _ in range(chance.randint(2, 3))))
            case "let":
                return (kind, sub(), sub(1))
            case "after":
                return (kind, sub(), sub())
            case "branch":
                return (kind, sub(), sub(), sub())
            case "catch":
                doomed = ("call", chance.choice(self._actions), next(self._tags), "boom", sub())
                body = chance.choice([sub(), doomed, ("all", (sub(), doomed))])
                return (kind, chance.random() < 0.85, body, sub())
            case "each":
                source = ("all", (sub(), ("sleep", 0))) if chance.random() < 0.2 else sub()
                return (kind, source, chance.randint(0, 3), chance.choice([None, 1, 2]), sub(1))
            case "async" | "planned":
                return (kind, sub())
            case "try":
                doomed = ("call", chance.choice(self._actions), next(self._tags), "boom", sub())
                return (kind, sub(), doomed, sub())
            case "finally":
                return (kind, next(self._tags), sub())
            case "timeout":
                return (kind, chance.choice([0.01, 0.1, 1]), sub(), sub())
            case "poll":
                return (kind, chance.randint(1, 3), chance.randint(1, 2), sub())
            case "first":
                actions, self._actions = self._actions, [a for a in self._actions if a not in IRREVERSIBLE] or ["plain"]
                arms, self._actions = tuple(sub() for _ in range(chance.randint(2, 3))), actions
                return (kind, next(self._tags), arms)
            case "receive":
                return (kind, next(self._tags))
            case "sleep":
                return (kind, chance.choice([0, 0.2, 3]))
            case "wait":
                return (kind, chance.choice(["signal", "signal", "ask", "refuse", "never"]), next(self._tags))
            case _:
                return (kind, chance.choice(["strict", "tolerant", "shared", "awaited"]), self.rounds(depth - 1), sub())


class ChainGenerator(Generator):
    """Most expressions go on through a few sealed calls, which workers are handed as stretches."""

    def _expression(self, depth, bound):
        chance, expression = self._chance, super()._expression(depth, bound)
        for _ in range(chance.choice([0, 0, 2, 5]) if depth >= 0 else 0):
            mood = chance.choice(["fine"] * 40 + self._moods)
            expression = ("call", chance.choice(["plain", "retried", "timed"]), next(self._tags), mood, expression)
        return expression

    def rounds(self, depth):
        return super().rounds(min(depth, 2))


class FanGenerator(Generator):
    """Many expressions are fans of one action, which are planned, queued and stored together."""

    def _expression(self, depth, bound):
        chance = self._chance
        if depth != 0 or chance.random() < 0.5:
            return super()._expression(depth, bound)
        action, argument = chance.choice(["plain", *self._actions]), ("var", chance.randrange(bound))
        moods = chance.choices(["fine"] * 100 + self._moods, k=chance.randint(9, 12))
        return ("all", tuple(("call", action, next(self._tags), mood, argument) for mood in moods))

    def rounds(self, depth):
        return super().rounds(min(depth, 2))


class LineGenerator(Generator):
    """Many irreversible calls wait in the line of one limit, and are queued ahead of their places."""

    def rounds(self, depth):
        chance, self._actions = self._chance, ["post", *self._actions]
        moods = chance.choices(["fine"] * 30 + self._moods, k=chance.randint(5, 9))
        line = [("call", "post", next(self._tags), mood, ("var", 0)) for mood in moods]
        return (("all", (*line, self._expression(min(depth, 2), 1))),)
