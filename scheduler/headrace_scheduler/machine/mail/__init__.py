"""Mailboxes: what a run keeps (`mailbox`), and how a message gets in (`accepting`).

`kinds/receive.py` takes messages out, and `keys/sends.py` passes them from one of a key's runs to the next.
"""
