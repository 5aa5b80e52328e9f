import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize("tests", ["test_convert_golden.py", "ops/test_golden.py"])
def test_the_golden_vectors_match_with_no_cpu_extensions(tests):
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", TESTS / tests]
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
