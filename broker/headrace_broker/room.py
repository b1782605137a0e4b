"""What Headrace gives up as a store nears its memory limit, so that the work under way can still end."""

from headrace_broker.batch import Health

CACHE_SHARE = 0.7
"""Past this share of the limit, the cache is dropped."""
INTAKE_SHARE = 0.85
"""Past this, starts are refused, and large plans and wide fans wait."""
ATTEMPT_SHARE = 1.15
"""An attempt's own starts are taken up to this. To wait for room could deadlock, since the memory may belong to tasks
that need the attempt's slot. With no bound at all, jobs that keep starting others would use up the host's memory."""


def share_used(health: Health) -> float:
    """0 for a store without a limit."""
    return (health.used_bytes or 0) / health.max_bytes if health.max_bytes else 0
