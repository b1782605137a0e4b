from headrace_core.backoff import Backoff


def test_pauses_grow_to_a_limit_and_start_again_after_a_reset():
    backoff = Backoff(1, 5)
    assert [backoff.pause, *(backoff.next() for _ in range(5))] == [0, 1, 2, 4, 5, 5]
    backoff.reset()
    assert (backoff.pause, backoff.next()) == (0, 1)
