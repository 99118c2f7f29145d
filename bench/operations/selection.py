"""Methods that select the number of clusters. A sweep ends at the workload's k."""

import shutil
import subprocess
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import datasets
import numpy as np
from libraries import UnavailableError
from operation import Operation, summarize_values
from workload import Workload


def get_gap_options(inputs):
    return inputs.options.get("n_refs", 10), inputs.options.get("n_init", 1)


def prepare_fastk_sweep(fastk, inputs, function_name, min_k=2):
    sweep = partial(getattr(fastk, function_name), inputs.X, range(min_k, inputs.k + 1))
    return lambda seed: sweep(random_state=seed)


def prepare_sklearn_sweep(sklearn, inputs, score_names=(), min_k=2):
    def compute_scores(k, seed):
        labels = sklearn.KMeans(k, random_state=seed).fit(inputs.X).labels_
        return [getattr(sklearn, name)(inputs.X, labels) for name in score_names]

    k_values = range(min_k, inputs.k + 1)
    return lambda seed: SimpleNamespace(scores=[compute_scores(k, seed) for k in k_values])


def prepare_choose_k(fastk, inputs):
    return lambda seed: fastk.choose_k(inputs.X, random_state=seed)


def prepare_fastk_gap(fastk, inputs):
    n_refs, n_init = get_gap_options(inputs)
    options = {"n_refs": n_refs, "n_init": n_init, "reference": "box"}
    compute_gap = partial(fastk.gap_statistic, inputs.X, range(1, inputs.k + 1), **options)
    return lambda seed: compute_gap(random_state=seed).scores


def prepare_sklearn_gap(sklearn, inputs):
    n_refs, n_init = get_gap_options(inputs)

    def call(seed):
        def compute_log_inertias(X):
            create_model = partial(sklearn.KMeans, n_init=n_init, random_state=seed)
            return np.log([create_model(k).fit(X).inertia_ for k in range(1, inputs.k + 1)])

        X = inputs.X_float
        sample_box = partial(np.random.default_rng(seed).uniform, X.min(0), X.max(0), X.shape)
        references = [compute_log_inertias(sample_box().astype(X.dtype)) for _ in range(n_refs)]
        return np.mean(references, axis=0) - compute_log_inertias(X)

    return call


def prepare_sklearn_all_methods(sklearn, inputs):
    score_names = ("silhouette_score", "calinski_harabasz_score", "davies_bouldin_score")
    calls = (
        prepare_sklearn_sweep(sklearn, inputs, score_names),
        prepare_sklearn_gap(sklearn, inputs),
    )
    return lambda seed: [call(seed) for call in calls]


@contextmanager
def prepare_r_gap(_, inputs):
    """Start R before timing. It reads one seed a line, and writes one line of gap values."""
    if not shutil.which("Rscript"):
        raise UnavailableError("clusgap needs Rscript")
    n_refs, n_init = get_gap_options(inputs)
    script = f"""
        if (!requireNamespace("cluster", quietly = TRUE)) quit()
        input <- file("stdin", "r")
        values <- scan(input, n = {inputs.X.size}, quiet = TRUE)
        X <- matrix(values, ncol = {inputs.n_features}, byrow = TRUE)
        cat("ready", fill = TRUE)
        while (length(seed <- readLines(input, 1))) {{
            set.seed(as.integer(seed))
            gap <- suppressWarnings(cluster::clusGap(X, kmeans, {inputs.k}, {n_refs},
                d.power = 2, spaceH0 = "original", verbose = FALSE, nstart = {n_init}))
            cat(gap$Tab[, "gap"], fill = 10000)
        }}"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["Rscript", "-e", script], **pipes) as process:

        def send_request(*values):
            print(*values, file=process.stdin, flush=True)
            return process.stdout.readline().split()

        if not send_request(*inputs.X.ravel()):
            raise UnavailableError("clusgap needs R's cluster package")
        yield lambda seed: np.array(send_request(seed), dtype=float)


def summarize_sweep(inputs, result):
    return {"mean": np.nanmean(result.scores)}


OPERATIONS = {
    "elbow": Operation(
        "elbow",
        {
            "fastk": partial(prepare_fastk_sweep, function_name="elbow", min_k=1),
            "sklearn": partial(prepare_sklearn_sweep, min_k=1),
        },
        n_passes=800,
        supported_inputs=("sparse",),
        max_k=20,
    ),
    "silhouette_sweep": Operation(
        "silhouette_sweep",
        {
            "fastk": partial(prepare_fastk_sweep, function_name="silhouette_sweep"),
            "sklearn": partial(prepare_sklearn_sweep, score_names=["silhouette_score"]),
        },
        summarize_sweep,
        tolerance=0.1,
        n_passes=800,
        n_silhouettes=12,
        supported_inputs=("sparse",),
        max_k=20,
    ),
    "gap": Operation(
        "gap_statistic",
        {"fastk": prepare_fastk_gap, "sklearn": prepare_sklearn_gap, "clusgap": prepare_r_gap},
        summarize_values,
        tolerance=0.05,
        n_passes=6000,
        max_k=12,
    ),
    "choose_k": Operation(
        "choose_k, against one fit at each k",
        {"fastk": prepare_choose_k, "sklearn": prepare_sklearn_sweep},
    ),
    "choose_k_in_range": Operation(
        "choose_k",
        {
            "fastk": partial(prepare_fastk_sweep, function_name="choose_k"),
            "sklearn": prepare_sklearn_all_methods,
        },
        n_passes=6000,
        n_silhouettes=8,
        max_k=12,
    ),
}

WORKLOADS = [
    Workload(
        "gap",
        datasets.PETALS,
        8,
        "one_thread clusgap sklearn",
        8,
        options={"n_refs": 100, "n_init": 20},
        quick_options={"n_refs": 10},
    ),
    Workload("silhouette_sweep", datasets.LETTER, 20, "one_thread sklearn", 50),
    Workload("choose_k", datasets.BLOBS, 20, "sklearn", 1),
    Workload("choose_k", datasets.BLOBS, 20, suite="memory"),
]
