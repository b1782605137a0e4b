"""Finds the mistakes in a body that a planned value can't notice by itself, such as `x is None` or `try` around a call.

Python calls no method of `x` for these, so the only way to see them is to trace the body as it runs. Tracing is slow,
so `screening` first reads the code that a body can reach, and a body with nothing suspect in it runs untraced.
Everything here reads bytecode, so it works where there is no source file.
"""
