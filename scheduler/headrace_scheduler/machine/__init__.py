"""The one executor: `(run, event, now)` gives instructions, which collect in a `Step`.

`events.handle` is the way in, and `storage.save` turns what changed into writes. Nothing here reads a clock or
talks to the store; the user's functions and the contents of blobs come through the step's `Host`.
"""
