from traceback import TracebackException, format_exception

import pytest

from headrace_core.tracebacks import text_of


def test_the_text_is_pythons_own_each_time_and_for_each_place_in_a_line():
    for first, second in [(0, 1), (1, 0), (0, 1)]:
        with pytest.raises(ZeroDivisionError) as raised:
            _ = 1 / first + 2 / second
        error = raised.value
        assert text_of(TracebackException.from_exception(error)) == "".join(format_exception(error))
