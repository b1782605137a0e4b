"""One run at a time for each key: `unique=` and `debounce=`.

Every start makes a run, so a client needs neither the key function nor a scheduler. Before that run is planned, it
claims its key (`claims`). The key (`key`) lets it begin, makes it wait, or passes the claim to a run that will serve
it. A start that another run serves is left as a pointer to that run (`pointers`). `client.send` is such a start, with a
message (`sends`), which later events may have to wait for (`expected`).
"""
