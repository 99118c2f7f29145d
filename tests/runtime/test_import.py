import pytest
from hard_cases.isolated import run_isolated

import fastk


def test_import_and_array_functions_load_only_numpy():
    code = """
        import sys
        import numpy as np
        import fastk

        X = np.arange(20.0).reshape(10, 2)
        fastk.silhouette_score(X, fastk.assign(X, fastk.kmeans_plusplus(X, 2)[0])[0])
        print(*sys.modules)
    """
    slow_imports = {"sklearn", "scipy", "matplotlib", "tqdm", "dask", "pandas", "narwhals"}
    assert not slow_imports & set(run_isolated(code).split())


def test_import_and_fit_leave_global_state_unchanged():
    code = """
        import os, signal, threading, warnings
        import numpy as np
        import sklearn.cluster

        def get_global_state():
            rng_state = np.random.get_state()
            return (
                dict(os.environ), signal.getsignal(signal.SIGINT), list(warnings.filters),
                np.geterr(), rng_state[1].tolist(), rng_state[2], sklearn.cluster.KMeans,
                np.float32(1e-40) * 2 > 0,  # -ffast-math would flush it to zero
            )

        before = get_global_state()
        import fastk
        assert threading.active_count() == 1
        fastk.choose_k(np.random.default_rng(0).random((200, 2)), [1, 2, 3], random_state=0)
        assert get_global_state() == before
    """
    run_isolated(code)


def test_public_names_resolve_and_unknown_names_raise():
    assert all(getattr(fastk, name) for name in fastk.__all__)
    with pytest.raises(AttributeError, match="KMedoids"):
        fastk.KMedoids  # noqa: B018


@pytest.mark.slow
def test_import_time_is_below_numpy_import_time(tmp_path):
    code = """
        import time
        start = time.process_time()
        import numpy
        middle = time.process_time()
        import fastk
        print((time.process_time() - middle) / (middle - start))
    """
    bytecode_environment = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path)}
    time_ratios = [
        float(run_isolated(code, OMP_NUM_THREADS="1", **bytecode_environment)) for _ in range(4)
    ]
    assert min(time_ratios[1:]) < 1  # the first run writes the bytecode cache
