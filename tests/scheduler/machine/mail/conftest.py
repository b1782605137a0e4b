import pytest

import headrace as hr


@pytest.fixture
def chat(app):
    @app.flow
    def chat(count: int, heard: tuple[str, ...] = ()):
        if len(heard) == count:
            return list(heard)
        return chat.to(count, hr.apply(lambda text: (*heard, text), hr.receive("say", str)))

    return chat


@pytest.fixture
def gated(app):
    """It reads one message once its gate is opened."""

    @app.flow
    def gated(label: str = ""):
        with hr.after(hr.wait_for("go")):
            return label, hr.receive("say", str)

    return gated
