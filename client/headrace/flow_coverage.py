"""Whether a run is sure to find its flow in the scheduler that has its partition."""

from collections.abc import Collection, Mapping

from headrace.store.connection import Connection
from headrace_broker.dealing import Flows, standing_aside
from headrace_broker.fleet import live_members
from headrace_core.plan.text import some
from headrace_core.records import Advert


class FlowCoverage:
    def __init__(self, flows: Flows) -> None:
        """Actions count as flows, since a job is a run."""
        self.aside = standing_aside(flows)
        self._dealt = {id: set(names) for id, names in flows.items() if id not in self.aside}
        self.offered = set[str]().union(*self._dealt.values())
        self.partial = {name for names in self._dealt.values() for name in self.offered - names}
        """The flows that only some of the schedulers with partitions have."""

    @staticmethod
    def of(connection: Connection) -> "FlowCoverage":
        return FlowCoverage.among(connection.patiently(live_members, connection.store))

    @staticmethod
    def among(live: Mapping[str, Advert]) -> "FlowCoverage":
        return FlowCoverage({id: advert.flows for id, advert in live.items() if advert.role == "scheduler"})

    def split(self, flows: Collection[str]) -> str:
        """What holds up runs of these flows, which are among `partial`, and the fix."""
        lacking = sorted(id for id, names in self._dealt.items() if not names.issuperset(flows))
        return (
            f"Runs of {some(sorted(flows), 10)} wait in the partitions of {some(lacking)}, for want of the code. "
            "No live scheduler can take over, since each lacks a flow or an action that another has. "
            "Stop those with the outdated code, or start one that has it all."
        )

    def why_waiting(self, flow: str) -> str:
        """Empty if no live scheduler has the flow."""
        if flow in self.partial:
            return self.split([flow])
        if flow not in self.offered:
            return ""
        return "A live scheduler has that flow, and looks at the run every few seconds."
