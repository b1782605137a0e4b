"""Between how people write commands and read refusals, and how the parser and the Python API do."""

import re
from collections.abc import Iterable, Mapping, Sequence

_SHARED = ("-A", "--app", "--app-name", "--url")
_NEGATIVE = re.compile(r"-\.?\d")
_IN_COMMANDS = {
    "can be replanned.": "can be replanned, with --replan.",
    "and replan it once": "and `retry --replan` it once",
    "Retry without replan": "Retry without --replan",
    "allow_volatile=True (--allow-volatile on a command line)": "--allow-volatile",
    "client.with_options(workspace=...) or --workspace": "--workspace",
    "by its token, from run.status()": "by its node's id, from `headrace status`",
    "token from run.status()": "token from `headrace status --json`",
}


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


def for_commands(refusal: str) -> str:
    for python, command in _IN_COMMANDS.items():
        refusal = refusal.replace(python, command)
    return refusal
