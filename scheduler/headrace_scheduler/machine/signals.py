"""The signals that a run keeps, by signal key, whether or not their waits have opened."""

from headrace_core.packing import pack
from headrace_core.records import SIGNAL, KeptSignal
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_REMEMBERED = 16


def keep(run: Run, signal_key: str, signal: KeptSignal, step: Step) -> None:
    run.signals[signal_key] = signal
    step.batch.puts[run.record][SIGNAL + signal_key] = pack(signal)


def forget(run: Run, signal_key: str, step: Step) -> None:
    if run.signals.pop(signal_key, None):
        step.batch.puts[run.record][SIGNAL + signal_key] = None


def remember(run: Run, request: str) -> None:
    """So that a request that is delivered twice is accepted again, and a signal doesn't settle a later wait too."""
    run.header.heard = (*run.header.heard, request)[-_REMEMBERED:]


def reissue(run: Run, signal_key: str, step: Step) -> None:
    """Void a signal key's tokens, and whatever was sent with them."""
    run.header.reissued[signal_key] = run.header.reissued.get(signal_key, 0) + 1
    forget(run, signal_key, step)


def end_round(run: Run, next_owner: str, step: Step) -> None:
    """A signal that was sent by name and not used waits for the next round."""
    run.header.reissued = {}
    for signal_key, signal in list(run.signals.items()):
        if signal.carried:
            keep(run, signal_key, KeptSignal(signal.request, signal.value, signal.failure, carried=True), step)
            step.reference(next_owner, signal.value)
        else:
            remember(run, signal.request)
            forget(run, signal_key, step)
