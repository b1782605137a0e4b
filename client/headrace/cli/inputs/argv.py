"""Puts a command line, as people write it, in the order that the parser needs."""

import re
from collections.abc import Iterable, Mapping, Sequence

_SHARED = ("-A", "--app", "--app-name", "--url")
_NEGATIVE = re.compile(r"-\.?\d")


def arranged(words: Sequence[str], valued: Mapping[str, Iterable[str]]) -> list[str]:
    """Let the app and the store come before the command, and a negative number be an argument.

    `valued` has, by command, the options that take a value.
    """
    at = 0
    while at < len(words) and (words[at].partition("=")[0] in _SHARED or words[at].startswith("-A")):
        at += 2 if words[at] in _SHARED else 1
    if at >= len(words):
        return []
    command, rest = words[at], iter([*words[:at], *words[at + 1 :]])
    if command not in valued:
        return list(words[at:])
    options: list[str] = []
    arguments: list[str] = []
    for word in rest:
        if word == "--":
            arguments += rest
        elif word == "-" or not word.startswith("-") or _NEGATIVE.match(word):
            arguments.append(word)
        elif word not in valued[command]:
            options.append(word)
        elif (value := next(rest, None)) is None:
            return [command, *options, word]  # for the parser to refuse
        else:
            options += [word, value]
    return [command, *options, "--", *arguments]
