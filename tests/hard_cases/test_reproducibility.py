"""Results depend neither on the CPU path nor on the floating-point mode."""

import ctypes
import ctypes.util
import platform

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import fastk
from fastk._cpu import get_supported_paths
from fastk._runtime import dispatch

ESTIMATORS = {
    "restarts": lambda seed: fastk.KMeans(5, n_init=4, random_state=seed),
    "refined": lambda seed: fastk.KMeans(7, refine=True, random_state=seed),
    "canopy": lambda seed: fastk.KMeans(5, init="canopy", random_state=seed),
    "cosine": lambda seed: fastk.KMeans(5, metric="cosine", n_init=2, random_state=seed),
    "minibatch": lambda seed: fastk.MiniBatchKMeans(5, n_init=2, random_state=seed),
    "constrained": lambda seed: fastk.ConstrainedKMeans(5, balanced=True, random_state=seed),
    "bisecting": lambda seed: fastk.BisectingKMeans(5, n_init=3, random_state=seed),
}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("repeat_count", [1, 3, 11, 60])
def test_fit_on_lattice_is_bit_identical_on_every_cpu_path(name, repeat_count, monkeypatch):
    X = np.tile(0.1 * np.indices((6, 6)).reshape(2, -1).T, repeat_count)
    results = []
    for path in get_supported_paths():
        monkeypatch.setattr(dispatch, "core", dispatch.load_core(path))
        models = [ESTIMATORS[name](seed).fit(X) for seed in range(10)]
        results.append([(m.labels_, m.cluster_centers_, m.inertia_) for m in models])
        assert_equal(results[-1], results[0])


@pytest.mark.skipif(
    (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"),
    reason="sets MXCSR through glibc's fenv_t",
)
def test_every_float16_is_decoded_with_denormals_are_zero(cpu_path):
    all_float16 = np.arange(2**16, dtype=np.uint16).view(np.float16)
    X = all_float16[np.isfinite(all_float16), None]
    expected = np.abs(X.astype(np.float64) + 1)
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    original = (ctypes.c_uint32 * 8)()
    libm.fegetenv(original)
    libm.fesetenv((ctypes.c_uint32 * 8)(*original[:7], original[7] | 0x8040))
    try:
        distances = fastk.pairwise_distances(X, np.float16([[-1]]), "manhattan", n_threads=1)
    finally:
        libm.fesetenv(original)
    assert_array_equal(distances, expected)
