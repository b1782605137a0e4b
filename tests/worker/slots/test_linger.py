"""When a worker lets direct runs gather before its next claim."""

from headrace_core.messages import Direct, Task
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.slots.linger import Linger

LIMIT = 512


def pauses(*claims, pace=0.0001):
    """Whether a pause follows each claim. A claim lists the places of its starts in one sender's streak."""
    linger, paused = Linger(), []
    for streaks in claims:
        starts = [Direct("", "f", "", 100 + streak * pace, streak, False) for streak in streaks]
        linger.note([Attempt(Task(b"", "", "", "f", b"", "", direct=start)) for start in starts], LIMIT)
        paused.append(linger.seconds > 0)
    return paused


def test_it_goes_on_pausing_when_other_workers_have_taken_most_of_a_quick_streak():
    assert pauses([1000], [1001], [1200], [1400]) == [False, True, True, True]


def test_a_short_streak_a_slow_one_and_a_backlog_get_no_pause():
    assert not any(pauses([1], [2], [3]))
    assert not any(pauses([1000], [1001], [1200], pace=0.005))
    assert not any(pauses([1000], range(1001, 1001 + LIMIT)))


def test_it_stops_pausing_when_the_streak_ends():
    assert pauses([1000], [1001], [])[1:] == pauses([1000], [1001], [0])[1:] == [True, False]
