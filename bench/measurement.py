"""Measure one library's call, in the process that imports the library."""

import ctypes
import re
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
from libraries import LibraryProxy
from registry import OPERATIONS
from threadpoolctl import threadpool_info

MIB = 2**20
MAX_ROUNDS = 500
LONG_ROUND_SECONDS = 20  # imports are a negligible part of a round this long


def prepare_call(operation_name, adapter_name, library, inputs):
    """Return a context manager that yields the adapter's call."""
    prepared = OPERATIONS[operation_name].adapters[adapter_name](LibraryProxy(library), inputs)
    return prepared if isinstance(prepared, AbstractContextManager) else nullcontext(prepared)


def time_rounds(run_round, timeout):
    """Return a round's result, each round's seconds, and the mean number of busy cores.

    Up to three rounds start within `timeout` seconds, and further ones within `timeout / 8`. A
    first round that imports a module is discarded, since that is start-up time, unless it takes
    `LONG_ROUND_SECONDS` or more.
    """

    def time_round():
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        result = run_round()
        return result, (time.perf_counter() - wall_start, time.process_time() - cpu_start)

    module_count = len(sys.modules)
    result, timing = time_round()
    if len(sys.modules) > module_count and timing[0] < LONG_ROUND_SECONDS:
        result, timing = time_round()
    timings, elapsed = [timing], timing[0]
    while len(timings) < MAX_ROUNDS and elapsed < (timeout if len(timings) < 3 else timeout / 8):
        timings.append(time_round()[1])
        elapsed += timings[-1][0]
    wall_seconds, cpu_seconds = np.transpose(timings)
    return result, wall_seconds.tolist(), float(cpu_seconds.sum() / wall_seconds.sum())


def measure_time(operation_name, adapter_name, library, inputs, first_seed, timeout, pause):
    """Return the seconds a call and the summary of its result, both as means over the seeds."""
    operation = OPERATIONS[operation_name]
    seeds = range(first_seed, first_seed + operation.n_seeds)
    with prepare_call(operation_name, adapter_name, library, inputs) as call:
        time.sleep(pause)  # OpenMP and BLAS threads spin after their last call
        with inputs.forbid_lazy_inputs():
            results, rounds, busy_cores = time_rounds(lambda: list(map(call, seeds)), timeout)

    summaries = [operation.summarize(inputs, r) for r in results] if operation.summarize else [{}]
    return {
        "seconds": min(rounds) / len(seeds),
        "rounds": [seconds / len(seeds) for seconds in rounds],
        "busy_cores": busy_cores,
        "summary": {key: float(np.mean([s[key] for s in summaries])) for key in summaries[0]},
        "tolerance": max(operation.tolerance, library.min_tolerance),
    }


def read_status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_memory(operation_name, adapter_name, library, inputs):
    """Return the peak increase in resident memory during one call. Needs Linux and glibc."""
    with prepare_call(operation_name, adapter_name, library, inputs) as call:
        ctypes.CDLL(None).malloc_trim(0)  # otherwise reuse of freed pages would not be counted
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
        initial_bytes = read_status_bytes("VmRSS")
        start = time.perf_counter()
        call(0)
        return {
            "rounds": [time.perf_counter() - start],
            "peak_mib": (read_status_bytes("VmHWM") - initial_bytes) / MIB,
        }


def describe_environment(package_names):
    """Return the loaded BLAS kernels, and the versions of Python and the installed packages."""
    versions = {package.name.replace("_", "-"): package.version for package in distributions()}
    kernels = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'own dispatch')})"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    packages = [f"{name} {versions[name]}" for name in package_names if name in versions]
    return sorted(kernels), [f"Python {sys.version.split()[0]}", *packages]
