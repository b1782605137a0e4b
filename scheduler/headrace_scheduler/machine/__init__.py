"""The one executor: a run, an event and the time give writes and instructions, which collect in a `Step`.

`events.handle` is the way in, and `storage.save` turns what changed into writes. Nothing here reads a clock, talks to
the store or calls the user's code: it asks for such work with the `instructions`, and is given the answers.
"""
