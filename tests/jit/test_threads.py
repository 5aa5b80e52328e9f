import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import quantkit as qk

PREPARE = """
import atexit, os, numpy as np, quantkit as qk
qk.set_num_threads(2)
x = np.full(1 << 21, 2, np.float32)
def works():
    return bool((qk.quantize(x, qk.Affine("uint8", 0.5, 3)) == 7).all())
"""


def output_of(script):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PREPARE + script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return result.stdout + result.stderr


def test_python_threads_share_the_pool():
    qk.set_num_threads(3)

    def codes(zero_point):
        return np.unique(
            qk.quantize(np.ones(1 << 21, np.float32), qk.Affine("uint8", 0.5, zero_point))
        ).tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(codes, range(16))) == [[zero_point + 2] for zero_point in range(16)]


def test_a_forked_child_has_threads_of_its_own():
    script = """
works()
if os.fork() == 0:
    os._exit(7 * works())
print(os.waitstatus_to_exitcode(os.wait()[1]), works())
"""
    assert output_of(script) == "7 True\n"


def test_a_call_while_python_shuts_down():
    assert output_of("works()\natexit.register(lambda: print(works()))") == "True\n"


def test_work_for_a_thread_that_could_not_start_is_not_done_again_later():
    script = """
import threading
from unittest import mock
out = np.empty(x.size, np.uint8)
with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread")):
    print(qk.quantize(x, qk.Affine("uint8", 0.5, 3), out=out).min())
out[:] = 0
print(works(), out.max())
"""
    assert output_of(script) == "7\nTrue 0\n"
