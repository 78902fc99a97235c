"""The number of cores that this process may use, and thread pools that keep to it."""

import os
import sys
from functools import cache

import joblib
import psutil
from threadpoolctl import ThreadpoolController


@cache
def usable_cores() -> int:
    """The machine's cores, less those that affinity or a container's CPU quota denies."""
    return int(joblib.cpu_count())


def limit_threads() -> None:
    """Keep PyTorch, OpenMP and BLAS to the usable cores, unless ``OMP_NUM_THREADS`` is set.

    They start a thread for each of the host's cores whatever the quota, and then mostly wait.
    """
    cores = usable_cores()
    if "OMP_NUM_THREADS" in os.environ or cores >= (psutil.cpu_count(logical=False) or 1):
        return
    os.environ["OMP_NUM_THREADS"] = str(cores)  # for the libraries that are not loaded yet
    for pool in ThreadpoolController().lib_controllers:
        pool.set_num_threads(min(pool.num_threads, cores))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(min(torch.get_num_threads(), cores))
