from headrace.django import app


@app.action
def cleanup() -> str:
    return "blog"


@app.flow
def tidy() -> list[str]:
    return [cleanup(), cleanup()]
