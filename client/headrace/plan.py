"""The plan compiler, for those who build drafts themselves. `docs/plan-format.md` is its reference."""

from headrace_core.plan import *  # noqa: F403
from headrace_core.plan import __all__ as __all__
