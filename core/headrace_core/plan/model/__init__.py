"""The data of a plan: the drafts that go in, and the nodes and grounds that come out."""
