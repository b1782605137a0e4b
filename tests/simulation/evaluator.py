"""What a program must give, worked out by plain recursion."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from tests.simulation.programs import COMPENSABLE, is_odd, mix, spread


class Value(NamedTuple):
    number: int | None
    """`None` if it fails for good."""
    needs: frozenset = frozenset()
    """The calls that must have finished before it is known."""


FAILED = Value(None)


def combine(function, *values):
    if any(value.number is None for value in values):
        return FAILED
    return Value(function(*(value.number for value in values)), frozenset().union(*(value.needs for value in values)))


class Evaluator:
    def __init__(self):
        self.calls = defaultdict(list)
        """For each call that may start, as (tag, salt, x): what it needs, at each place where it is made."""
        self.kept = []
        """The compensable calls that no `catch` undoes."""
        self.races = {}
        """For the call that follows each way of winning a race: the effects that must be held, and must not be."""

    def run(self, rounds, x, salt, before=frozenset()):
        for expression in rounds:
            if x.number is not None:
                x = self._evaluate(expression, [x], salt, before | x.needs)
        return x

    def _race(self, tag, salt, before, arms):
        outer, values, effects = self.kept, [], []
        for arm in arms:
            self.kept = []
            values.append(arm())
            effects.append(set(self.kept))
        self.kept = outer
        winners = {place: value for place, value in enumerate(values) if value.number is not None}
        for place, value in winners.items():
            call = (tag, salt, mix(f"arm{place}", value.number))
            self.calls[call].append(before | value.needs)
            self.races[call] = effects[place], set().union(*effects) - effects[place]
        return Value(mix(), frozenset.intersection(*(each.needs for each in winners.values()))) if winners else FAILED

    def _evaluate(self, expression, env, salt, before):
        def sub(inner, *bound, salt=salt, after=frozenset()):
            return self._evaluate(inner, [*env, *bound], salt, before | after)

        match expression:
            case ("var", position):
                return env[position]
            case ("call", action, tag, mood, argument):
                if (x := sub(argument)).number is None:
                    return FAILED
                call = (0, 0, x.number) if action == "cached" else (tag, salt, x.number)
                self.calls[call].append(before | x.needs)
                if action in COMPENSABLE:
                    self.kept.append(call)
                return FAILED if mood == "boom" else Value(mix(*call), before | x.needs | {call})
            case ("all", parts):
                return combine(mix, *map(sub, parts))
            case ("let", first, then):
                return combine(mix, value := sub(first), sub(then, value))
            case ("after", first, then):
                value = sub(first)
                return FAILED if value.number is None else combine(mix, value, sub(then, after=value.needs))
            case ("branch", condition, then, otherwise):
                if (value := sub(condition)).number is None:
                    return FAILED
                arm = sub(then if is_odd(value.number) else otherwise, after=value.needs)
                return combine(lambda _, result: result, value, arm)
            case ("catch", catches, body, handler):
                kept = len(self.kept)
                if (value := sub(body)).number is not None or not catches:
                    return value
                del self.kept[kept:]
                return sub(handler)
            case ("each", source, width, _, leg):
                if (value := sub(source)).number is None:
                    return FAILED
                items = spread(mix(value.number, salt), width)
                legs = [sub(leg, Value(item, value.needs), salt=item, after=value.needs) for item in items]
                return combine(lambda _, *results: mix(list(results)), value, *legs)
            case ("poll", needed, attempts, leg):
                for attempt in range(1, min(needed, attempts) + 1):
                    if (value := sub(leg, salt=mix(salt, attempt))).number is None:
                        break
                return value
            case ("first", tag, arms):
                return self._race(tag, salt, before, [partial(sub, arm) for arm in arms])
            case ("receive", tag):
                return Value(tag)
            case ("sleep", _):
                return Value(mix())
            case ("wait", mood, tag):
                return FAILED if mood in ("refuse", "never") else Value(tag)
            case ("async" | "planned", inner):
                return sub(inner)
            case ("try", first, doomed, handler):
                # `except` undoes nothing, but a failure does cancel, and so undo, what was under way beside it.
                kept = len(self.kept)
                if (seen := sub(first)).number is not None:
                    kept = len(self.kept)
                    sub(doomed, after=seen.needs)
                del self.kept[kept:]
                return sub(handler, after=seen.needs)
            case ("finally", tag, body):
                self.calls[tag, salt, 0].append(before)
                return sub(body)
            case ("timeout", _, impatient, then):
                kept = len(self.kept)
                sub(impatient)
                del self.kept[kept:]
                return sub(then)
            case ("child", flow, rounds, argument):
                result = self.run(rounds, sub(argument), salt, before)
                return combine(mix, *[result] * (2 if flow == "shared" else 1))
        raise AssertionError(expression)
