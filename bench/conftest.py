"""Time fastk beside its peers, and beside earlier commits of itself.

    pytest bench                                   # quick: small inputs, approximate figures
    pytest bench --baseline=bd34bba                # with a column for that commit
    pytest bench --size=full --data=DIRECTORY --benchmark-json=run.json
    python bench/report.py run.json                # the full tables, as Markdown

environments.py builds the environments of baselines and of some peers. A peer that is not
installed is skipped. operations/__init__.py says how to add an operation or a workload.

A test's id is SUITE-OPERATION-DATASET-kK-LIBRARY, and `-k` selects by any substring:

    -k main-fit-china_pixels            one workload, all libraries
    -k "iterate and fastk"              one operation; only fastk and the baselines
    -k "main and (fastk or one_thread)" scaling with threads
    -k random --seed 7                  workloads sampled from a seed

The suites are `main`, `small` and `memory` (operations/), `extra` (other files in --data) and
`random` (random_workloads.py). Every library uses all cores: limit them with `taskset -c 0,1`.

BLAS kernel. The environment may pin OpenBLAS to AVX2, and the old copy inside faiss falls back to
SSE on a CPU that it doesn't recognise. So on an AVX-512 CPU the benchmark selects OpenBLAS's
SkylakeX kernel. The summary names the kernels in use.

AVX2 only. `FASTK_ISA=avx2 pytest bench` restricts fastk to AVX2, and the benchmark then restricts
OpenBLAS, MKL, NumPy and faiss too, with AVX2_VARIABLES. Those don't affect oneDAL's own kernels or
superkmeans: add `-k "not (intelex or daal4py or superkmeans)"`.
"""

import io
import os
import re
import subprocess
from contextlib import redirect_stdout
from pathlib import Path

import cpuinfo
import environments
import pytest
from libraries import UnavailableError, define_baseline
from tables import format_tables
from worker import WorkerPool

AVX2_VARIABLES = {
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "FAISS_SIMD_LEVEL": "AVX2",
}
REPORTED_PACKAGES = [
    *("fastk-cluster", "numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "faiss-cpu"),
    *("superkmeans", "genieclust", "silhouette-scalable", "k-means-constrained", "bkmeans"),
    "dask-ml",
]
CPU_INFO = cpuinfo.get_cpu_info()
RECORDS = pytest.StashKey[list]()
WORKER_POOL = pytest.StashKey[WorkerPool]()

# Libraries read these variables on import, so modules that import NumPy are imported in the hooks.
if os.environ.get("FASTK_ISA") == "avx2":
    os.environ.update(AVX2_VARIABLES)
elif "avx512f" in CPU_INFO.get("flags", ()):
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    os.environ.pop("OPENBLAS_L2_SIZE", None)


def pytest_addoption(parser):
    add_option = parser.getgroup("fastk benchmark").addoption
    add_option("--size", choices=["quick", "full"], default="quick", help="default: quick")
    add_option("--data", type=Path, metavar="DIRECTORY", help=".npz files with a matrix X")
    add_option("--seed", type=int, default=0, help="seeds the random workloads and the fits")
    add_option(
        "--baseline",
        action="append",
        default=[],
        metavar="REVISION",
        help="also measure this commit of fastk; can be repeated",
    )
    add_option(
        "--environments",
        type=Path,
        default=environments.DEFAULT_DIRECTORY,
        metavar="DIRECTORY",
        help="where environments.py built; default: bench/.environments",
    )


def resolve_baseline(revision, directory):
    """Return the name of the revision's environment, which must exist in `directory`."""
    try:
        commit = environments.resolve_commit(revision)
    except subprocess.CalledProcessError:
        raise pytest.UsageError(f"--baseline={revision} is not a git revision") from None
    if not environments.get_interpreter(directory / commit).exists():
        command = f"python bench/environments.py commit {revision} --environments={directory}"
        raise pytest.UsageError(f"--baseline={revision} is not built; run: {command}")
    return commit


def pytest_configure(config):
    directory = config.option.environments.absolute()
    config.option.baseline = [resolve_baseline(r, directory) for r in config.option.baseline]
    config.stash[RECORDS] = []
    config.stash[WORKER_POOL] = WorkerPool(directory)
    config.add_cleanup(config.stash[WORKER_POOL].close)


def pytest_generate_tests(metafunc):
    if "workload" not in metafunc.fixturenames:
        return
    from random_workloads import sample_workloads
    from registry import LIBRARIES, list_workloads

    option = metafunc.config.option
    quick = option.size == "quick"
    is_memory_test = metafunc.function.__name__ == "test_peak_memory"
    baselines = {f"fastk_{commit}": define_baseline(commit) for commit in option.baseline}
    libraries = LIBRARIES | baselines
    workloads = list_workloads(option.data, quick)
    workloads += sample_workloads(option.seed, option.data, quick)
    parameters = [
        pytest.param(workload, name, libraries[name], id=f"{workload.name}-{name}")
        for workload in workloads
        if (workload.suite == "memory") == is_memory_test
        for name in ["fastk", *baselines, *workload.libraries.split()]
    ]
    metafunc.parametrize("workload, library_name, library", parameters)


@pytest.fixture
def records(pytestconfig):
    """The run's measurements so far."""
    return pytestconfig.stash[RECORDS]


@pytest.fixture
def record_measurement(benchmark, pytestconfig, records, workload, library_name, library):
    """A function that runs a function of measurement.py in the library's environment."""
    from registry import OPERATIONS
    from workload import load_inputs

    def run_and_record(measure, *options):
        inputs = load_inputs(workload)
        arguments = workload.operation, library.adapter_name or library_name, library, inputs
        pool = pytestconfig.stash[WORKER_POOL]
        try:
            measurement = pool.call_function(library.environment, measure, *arguments, *options)
        except UnavailableError as error:
            pytest.skip(str(error))
        except ChildProcessError as error:
            if library.role != "baseline":
                raise
            # An earlier commit lacks the later functions, parameters and input types.
            pytest.skip(f"{library.title} raised {str(error).splitlines()[-1]}")

        # The rounds were timed where the library runs, so that transfers are excluded. They replace
        # pytest-benchmark's own timing, which its comparisons and histograms then use.
        benchmark.group = workload.name
        benchmark.pedantic(measurement.get, ["rounds"])
        benchmark.stats.stats.data[:] = measurement.pop("rounds")
        record = measurement | {
            "workload": workload.name,
            "suite": workload.suite,
            "operation": workload.operation,
            "title": OPERATIONS[workload.operation].title,
            "dataset": f"{'generated, like ' * workload.is_substitute}{workload.dataset.name}",
            "target": workload.target,
            "n_samples": inputs.n_samples,
            "n_features": inputs.n_features,
            "k": inputs.k,
            "dtype": inputs.describe_dtype(),
            "library": library_name,
            "library_title": library.title,
            "role": library.role,
        }
        records.append(record)
        benchmark.extra_info.update(record)
        return record

    return run_and_record


def get_cpu_path():
    import fastk

    with redirect_stdout(io.StringIO()) as output:
        fastk.show_config()
    return re.search(r"CPU path: (\w+)", output.getvalue())[1]


def describe_run(config):
    from joblib import cpu_count
    from measurement import describe_environment

    pool, kernels, versions = config.stash[WORKER_POOL], set(), {}
    running = [name for name, worker in pool.workers.items() if worker.is_running()]
    for name in [None, *running]:
        loaded, packages = pool.call_function(name, describe_environment, REPORTED_PACKAGES)
        kernels.update(loaded)
        versions[f"versions, {name}" if name else "versions"] = packages
    return {
        "CPU": CPU_INFO.get("brand_raw", CPU_INFO["arch"]),
        "threads": cpu_count(),
        "fastk's CPU path": get_cpu_path(),
        "BLAS kernels": sorted(kernels),
        **versions,
        "size": config.option.size,
        "seed": config.option.seed,
    }


def pytest_benchmark_update_json(config, output_json):
    output_json["setting"] = describe_run(config)


def pytest_terminal_summary(terminalreporter, config):
    if not (records := config.stash[RECORDS]):
        return
    setting = describe_run(config)
    for title, table in format_tables(records, [setting]).items():
        terminalreporter.section(title)
        terminalreporter.line(table)
