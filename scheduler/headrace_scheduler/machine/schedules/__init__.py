"""Schedules. Each lives in a partition and gets messages, and a tick is one commit with the start of its run."""
