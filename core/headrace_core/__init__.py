"""Values, plans, flows and messages: everything that needs no store and no clock."""

import time

LOADED_AT = time.time_ns()
"""When this process imported Headrace. A file that is older still has the contents that the app first saw."""
