"""A support agent in plain async Python. It streams its words, takes many messages, and asks before it refunds.

`python examples/agent.py` starts a stand-in model and shop on loopback, and plays a short conversation.
With HEADRACE_URL set it uses your fleet.
"""

import asyncio
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from loopback import post, service

import headrace as hr

app = hr.App("agent")


@app.action(retry=hr.Retry())
def think(world: str, history: list[str]) -> Iterator[str]:
    """Each word goes to the run's stream as it comes. A word such as `refund(7)` asks for a tool."""
    yield from post(f"{world}/complete", history=history)


@app.action(retry=hr.Retry())
def look_up(world: str, order: int) -> str:
    return str(post(f"{world}/find", order=order))


@app.action(tier="irreversible")
def refund(world: str, order: int) -> str:
    return str(post(f"{world}/pay_back", order=order))


@app.flow(keep_key_after_failure=timedelta(hours=1))  # Time to fix a bad deploy and retry, with the history intact.
async def chat(world: str, earlier: list[str] | None = None) -> list[str]:
    """One turn. `to` begins the next and deletes this one's calls, each of which has a copy of the history."""
    history = list(earlier or [])
    if (said := await hr.receive("say", str)) == "bye":
        return history
    history.append(f"user: {said}")
    try:
        while calls := tool_calls(words := await think(world, history)):
            history += await asyncio.gather(*(use_tool(world, *call) for call in calls))
    except hr.NodeFailed:  # The model has used up its retries. That ends this turn, and the conversation goes on.
        await hr.emit(apology := "Sorry, I can't answer now. Please try again.")
        words = [apology]
    return chat.to(world, [*history, f"agent: {' '.join(words)}"])


async def use_tool(world: str, name: str, order: int) -> str:
    """A tool's failure goes to the model. An unknown outcome isn't raised here: it stops the run for a person."""
    try:
        if name == "look_up":
            return f"tool: {await look_up(world, order)}"
        if await hr.ask("refund", f"Refund order {order}?", bool):
            return f"tool: {await refund(world, order)}"
    except hr.NodeFailed as error:
        return f"tool: {name} of order {order} failed: {error}"
    return f"tool: order {order} may not be refunded"


def tool_calls(words: list[str]) -> list[tuple[str, int]]:
    return [(name, int(order)) for name, order in re.findall(r"(look_up|refund)\((\d+)\)", " ".join(words))]


@dataclass
class World:
    """The outside world: a model that follows three rules, and a shop."""

    completions: int = 0
    refunds: list[int] = field(default_factory=list)

    def serve(self):
        return service(self.complete, self.find, self.pay_back)

    def complete(self, history: list[str]) -> list[str]:
        self.completions += 1
        speaker, _, text = history[-1].partition(": ")
        if speaker == "tool":
            return ["So,", *text.split()]
        tool = "refund" if "refund" in text else "look_up"
        return [f"{tool}({order})" for order in re.findall(r"\d+", text)] or ["Which", "order?"]

    def find(self, order: int) -> str:
        return f"order {order} is lost"

    def pay_back(self, order: int) -> str:
        self.refunds.append(order)
        return f"order {order} is refunded"


def answer(client: hr.Client, question: hr.Waiting) -> None:
    """Several questions may share a name. A token answers only the one that the person has seen."""
    client.complete(question.token, input(f"\n{question.prompt} [y/N] ").lower().startswith("y"))


def main() -> None:
    with World().serve() as world, app.connect() if "HEADRACE_URL" in os.environ else app.serve() as client:
        customer = f"customer-{os.getpid()}"
        for text in ("Where is order 7?", "Please refund 7 and 8", "bye"):
            run = client.send(customer, chat, "say", text, world=world)
        for item in run.stream(questions=True, revisions=True):
            if isinstance(item, hr.StreamItem):
                print(item.value, end=" ", flush=True)
            elif isinstance(item, hr.Revision):  # A page would hide the node's words. A terminal can only say so.
                print(f"\n[{'Keep' if item.keep else 'Ignore'} what {item.node} has said.]")
            elif item.open and not item.open[0].answered:  # The rest come again once this one has closed.
                answer(client, item.open[0])
        print("", *run.result(), sep="\n")


if __name__ == "__main__":
    main()
