import subprocess
import sys

AMID_COLLECTIONS = """
import gc, threading
from headrace_worker.attempts.frames import top_frame

for threshold in range(1, 20):
    gc.collect()
    garbage = [threading.local()]
    garbage.append(garbage)
    del garbage
    gc.set_threshold(gc.get_count()[0] + threshold)
    assert top_frame(threading.get_ident())
    gc.set_threshold(700)
print(gc.isenabled())
"""


def test_a_collection_cannot_hang_the_process_while_it_looks_at_a_thread():
    assert subprocess.check_output([sys.executable, "-c", AMID_COLLECTIONS], timeout=20, text=True) == "True\n"
