def test_runs_of_one_priority_go_in_the_order_that_they_were_started(virtual, app):
    seen = []
    note = app.action(name="note")(lambda x: seen.append(x))
    single = app.flow(name="single")(lambda x: note(x))
    family = app.flow(name="family")(lambda: [single.child(x) for x in range(40, 80)])
    virtual.client.results(virtual.client.start_many(note, [{"x": x} for x in range(40)]))
    virtual.client.execute(family)
    assert seen == list(range(80))
