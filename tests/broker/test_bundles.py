from headrace_broker.bundles import Interleaver


def test_a_commit_that_reads_nothing_does_not_make_the_next_read_shallow():
    interleaver = Interleaver(1)
    interleaver.depth = 100
    assert (interleaver.take([], 0), interleaver.depth) == (([], []), 100)
    assert (interleaver.take([], 2048), interleaver.depth) == (([], []), 1)
