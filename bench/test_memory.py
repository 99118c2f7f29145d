"""Measure a call's peak resident memory, and check fastk's against its documented bound."""

import platform

import pytest
from joblib import cpu_count
from measurement import MIB, measure_memory
from scipy import sparse
from workload import load_inputs


def compute_bound_bytes(inputs):
    """Twice X, 64 MiB, four float64 copies of the centres a thread, and 64 bytes a narrow row."""
    X = inputs.X_float
    arrays = [X.data, X.indices, X.indptr] if sparse.issparse(X) else [X]
    center_bytes = 4 * cpu_count() * inputs.k * inputs.n_features * 8
    row_bytes = 64 * inputs.n_samples if inputs.n_features <= 16 else 0
    return 2 * sum(array.nbytes for array in arrays) + 64 * MIB + center_bytes + row_bytes


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="peak memory needs Linux and glibc")
def test_peak_memory(benchmark, record_measurement, workload, library):
    record = record_measurement(measure_memory)
    bound_mib = compute_bound_bytes(load_inputs(workload)) / MIB
    record["bound_mib"] = benchmark.extra_info["bound_mib"] = bound_mib
    assert library.role != "fastk" or record["peak_mib"] <= bound_mib
