"""The options that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

_APP = Option(
    "--app", "-A", envvar="HEADRACE_APP", metavar="APP", help="A file or a module, with an optional :attribute."
)
AppPath = Annotated[str, _APP]
OptionalAppPath = Annotated[str | None, _APP]
AppName = Annotated[
    str | None,
    Option("--app-name", envvar="HEADRACE_APP_NAME", metavar="NAME", help="In place of -A, when its code isn't here."),
]
Url = Annotated[
    str | None,
    Option("--url", envvar="HEADRACE_URL", metavar="URL", help="The store. By default the embedded one in .headrace/."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
AllowVolatile = Annotated[
    bool,
    Option("--allow-volatile", envvar="HEADRACE_ALLOW_VOLATILE", help="Serve even from a Redis that may lose runs."),
]
Threads = Annotated[int, Option(min=1, metavar="N", help="Plain actions that each process runs at once.")]
LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"],
    Option(envvar="HEADRACE_LOG_LEVEL", case_sensitive=False, help="The least that is logged."),
]
RunId = Annotated[str, Argument(metavar="RUN", help="A run's id.")]
