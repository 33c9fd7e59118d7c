import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="CPU affinity requires Linux")
def test_cpu_count_respects_affinity_mask():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    count = "from resmatch_jax.runtime.cpu import get_available_cpu_count; print(get_available_cpu_count())"
    assert subprocess.check_output([sys.executable, "-c", f"{pin}; {count}"], text=True) == "1\n"
