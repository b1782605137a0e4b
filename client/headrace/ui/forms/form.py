"""A form as one request finds it: its fields, what they hold, and what is wrong with that."""

from collections.abc import Iterable
from typing import Any

from headrace.ui.forms.fields import Field, Mistakes, Path, Rows, Typed
from headrace_core.errors import HeadraceError


class Form:
    def __init__(self, root: Field, posted: Typed | None = None) -> None:
        self.root = root
        self.typed = dict(root.blank() if posted is None else posted)
        self.mistakes: Mistakes = {}
        self.error: HeadraceError | None = None
        """Why it was refused, as a whole."""

    def reshape(self) -> bool:
        """Add or remove a row, if that is the button that was pressed. Tells whether the form is only to be redrawn."""
        if removed := self.typed.get("remove"):
            self.typed.pop(removed + Rows.MARK, None)
        for _, field in list(self.root.walk(self.typed)):
            if isinstance(field, Rows) and field.name == self.typed.get("add"):
                self.typed |= field.another(self.typed)
        return any(button in self.typed for button in ("add", "remove", "redraw"))

    def read(self) -> Any:
        """What can't be read at all is refused here, where it costs a question none of its attempts."""
        value = self.root.read(self.typed, self.mistakes)
        self._refuse_mistakes("invalid_request")
        return value

    def check(self, problems: Iterable[tuple[Path, str]], code: str) -> None:
        """Mark each problem at the deepest field on its path, and refuse the form if there is any."""
        fields = dict(self.root.walk(self.typed))
        for path, problem in problems:
            deepest = next(path[:length] for length in range(len(path), -1, -1) if path[:length] in fields)
            self.mistakes.setdefault(fields[deepest].name, problem)
        self._refuse_mistakes(code)

    def refused(self, error: HeadraceError) -> None:
        """A scheduler's refusal comes as text alone, so its field is found by the path that the text spells out."""
        self.error = error
        if not self.mistakes:
            spelt = {"".join(map(_step, path)): field for path, field in self.root.walk(self.typed) if path}
            named = [text for text in spelt if any(text + end in error.message for end in " ,:")]
            if named:
                self.mistakes[spelt[max(named, key=len)].name] = error.message

    def _refuse_mistakes(self, code: str) -> None:
        if self.mistakes:
            raise HeadraceError(code, "Correct what is marked. Nothing was sent, so no attempt was spent.")


def _step(step: str | int) -> str:
    return f"[{step}]" if isinstance(step, int) else f".{step}"
