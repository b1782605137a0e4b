"""Runs `async def` bodies. `interpreter.py` is the way in: it takes one event at a time, and gives what was appended.

Only schedulers and `flow.plan()` import this package, so other programs don't pay for importing asyncio.
"""
