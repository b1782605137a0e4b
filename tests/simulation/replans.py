"""One seed in which async runs are replanned to a random turn, as after a deploy, and then cancelled.

The code hasn't changed, so the cut is forced. Whatever the replan took out of the graph must still be undone, in order.
"""

from unittest import mock

from headrace_core.messages import Cancel, Pause, Rerun
from headrace_scheduler.machine.kinds.body.rewinding import Rewind
from tests.simulation.awaited import awaited
from tests.simulation.person import Person
from tests.simulation.world import World


class Deployer(Person):
    def fault(self):
        self._replan(self._world.chance.choice(self.runs))

    def act(self):
        if self._world.chance.random() < 0.3:
            self.fault()
        return super().act()

    def _replan(self, run):
        """A pause keeps the body from repeating anything, and so from choosing otherwise in a race."""
        self.cancelled.add(run)
        self._send(Pause, run, True, repeat=False)
        self._send(Rerun, run, True, repeat=False)
        self._send(Cancel, run)


class ReplanWorld(World):
    flows = (awaited.name,)

    def play(self):
        self.person = Deployer(self)

        def cut_anywhere(rewind, staleness):
            if rewind._run.header.paused:
                for history, cut in rewind._cuts.items():
                    rewind._cuts[history] = len(rewind._run.graph.nodes) % (cut + 1) // 2
                rewind._cut(staleness)
            return []

        with mock.patch.object(Rewind, "_cut_at_differences", cut_anywhere):
            return super().play()


def simulate_replans(seed):
    return ReplanWorld(seed).play()
