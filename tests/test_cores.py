import json
import os
import subprocess
import sys

import psutil
import pytest

COUNT = """
import json, {first}
import rung.api, torch, scipy.linalg, threadpoolctl
from rung.engine.compiled import CORES
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print(json.dumps([CORES, torch.get_num_threads(), *pools]))
"""


@pytest.mark.skipif((psutil.cpu_count(logical=False) or 1) < 2, reason="needs two cores")
@pytest.mark.parametrize("first", ["os", "torch"])
def test_every_pool_keeps_to_a_quota_of_one_core(first):
    # joblib takes the least of this variable, the affinity and the container's quota.
    env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    env["LOKY_MAX_CPU_COUNT"] = "1"
    printed = subprocess.check_output([sys.executable, "-c", COUNT.format(first=first)], env=env)
    assert set(json.loads(printed)) == {1}
