"""The methods of the estimators, with their default parameters."""

from functools import partial

import datasets
import numpy as np
from operation import (
    SPARSE_AND_WEIGHTS,
    Operation,
    share_adapter,
    summarize_centers,
    summarize_labels,
    summarize_model,
    summarize_values,
)
from workload import Workload


def prepare_fit(library, inputs, estimator="KMeans", method="fit", **options):
    create_model = partial(getattr(library, estimator), n_clusters=inputs.k, **options)

    def call(seed):
        model = create_model(random_state=seed)
        getattr(model, method)(inputs.X, sample_weight=inputs.sample_weight)
        return model

    return call


def prepare_bkmeans_fit(bkmeans, inputs):
    return lambda seed: bkmeans.BKMeans(n_clusters=inputs.k, random_state=seed).fit(inputs.X_float)


def prepare_k_means(library, inputs):
    k_means = partial(library.k_means, inputs.X, inputs.k, sample_weight=inputs.sample_weight)
    return lambda seed: k_means(random_state=seed)[0]


def prepare_inference(library, inputs, estimator="KMeans", method="predict", max_rows=None):
    if estimator == "BisectingKMeans":
        model = library.BisectingKMeans(inputs.k, random_state=0).fit(inputs.X_subsample)
    else:  # a fit to the centres themselves doesn't move them, so all libraries have one model
        fit_options = {"reassignment_ratio": 0} if estimator == "MiniBatchKMeans" else {}
        model = getattr(library, estimator)(
            inputs.k, init=inputs.centers, n_init=1, max_iter=1, **fit_options
        )
        model.fit(np.repeat(inputs.centers, 2, axis=0))
    X = inputs.X[:max_rows] if max_rows else inputs.X
    options = {"sample_weight": inputs.sample_weight} if method == "score" else {}
    return lambda seed: getattr(model, method)(X, **options)


define_fit = partial(
    Operation,
    summarize=summarize_model,
    tolerance=0.1,
    n_seeds=3,
    supported_inputs=SPARSE_AND_WEIGHTS,
)


def define_method_operations(prefix, estimator, peers, n_fit_passes):
    """Return one operation for each method of `estimator`, named `prefix + method`."""
    operations = {}
    for method in ("fit", "fit_predict", "fit_transform"):
        adapters = share_adapter(prepare_fit, peers, estimator=estimator, method=method)
        title = f"{estimator}.{method}"
        operations[prefix + method] = define_fit(title, adapters, n_passes=n_fit_passes)

    # Each library fits its own bisecting model, so those results can't be compared.
    has_same_model = estimator != "BisectingKMeans"
    for method, summarize, n_passes in [
        ("predict", summarize_labels, 12),
        ("transform", summarize_values, 50),
        ("score", summarize_values, 12),
    ]:
        operations[prefix + method] = Operation(
            f"{estimator}.{method}",
            share_adapter(prepare_inference, peers, estimator=estimator, method=method),
            summarize if has_same_model else None,
            n_passes=n_passes if has_same_model else n_fit_passes,
            supported_inputs=SPARSE_AND_WEIGHTS if method == "score" else ("sparse",),
        )
    return operations


OPERATIONS = {
    **define_method_operations("", "KMeans", "sklearn intelex", n_fit_passes=100),
    **define_method_operations("minibatch_", "MiniBatchKMeans", "sklearn", n_fit_passes=60),
    **define_method_operations("bisecting_", "BisectingKMeans", "sklearn", n_fit_passes=100),
    "refine": define_fit(
        "KMeans(refine=True).fit",
        {"fastk": partial(prepare_fit, refine=True), "bkmeans": prepare_bkmeans_fit},
        tolerance=0.03,
        n_passes=600,
        supported_inputs=(),
    ),
    "sparse_fit": define_fit("KMeans.fit, TF-IDF", share_adapter(prepare_fit)),
    "small_fit": define_fit(
        "KMeans.fit, tiny input",
        share_adapter(prepare_fit, "sklearn intelex"),
        tolerance=0.3,
        n_seeds=10,
    ),
    "partial_fit": define_fit(
        "MiniBatchKMeans.partial_fit",
        share_adapter(prepare_fit, estimator="MiniBatchKMeans", method="partial_fit"),
        n_passes=30,
    ),
    "k_means": define_fit(
        "k_means", share_adapter(prepare_k_means), summarize=summarize_centers, n_passes=100
    ),
    "predict_one_row": Operation(
        "KMeans.predict, one row",
        share_adapter(prepare_inference, "sklearn intelex", max_rows=1),
        summarize_values,
    ),
}

WORKLOADS = [
    Workload("fit", datasets.CHINA_PIXELS, 64, "one_thread sklearn intelex", 4),
    Workload("fit", datasets.BIRCH1, 100, "sklearn intelex", 4),
    Workload("fit", datasets.FLIGHTS, 50, "one_thread sklearn", 4),
    Workload("fit", datasets.FASHION, 10, "sklearn intelex", 4),
    Workload("fit", datasets.FASHION, 256, "one_thread sklearn intelex", 4),
    Workload("predict", datasets.CHINA_PIXELS, 64, "sklearn intelex", 2),
    Workload("predict", datasets.BIRCH1, 100, "sklearn intelex", 2),
    Workload("predict", datasets.FLIGHTS, 50, "one_thread sklearn intelex", 2),
    Workload("predict", datasets.FASHION, 10, "sklearn intelex", 2),
    Workload("predict", datasets.FASHION, 256, "one_thread sklearn intelex", 2),
    Workload("small_fit", datasets.IRIS, 3, "sklearn intelex", 3),
    Workload("predict_one_row", datasets.IRIS, 3, "sklearn intelex", 5),
    Workload("refine", datasets.A3, 50, "bkmeans", 5),
    Workload("refine", datasets.BIRCH1, 100, "bkmeans", 5),
    Workload("refine", datasets.LETTER, 100, "bkmeans", 5),
    Workload("refine", datasets.PENDIGITS, 50, "bkmeans", 5),
    Workload("sparse_fit", datasets.WORDNET, 100, "sklearn", 4),
    Workload("minibatch_fit", datasets.FLIGHTS, 50, "sklearn", 8),
    Workload("bisecting_fit", datasets.FLIGHTS, 50, "sklearn", 4),
    Workload("fit", datasets.CHINA_PIXELS, 64, suite="memory"),
    Workload("fit", datasets.BIRCH1, 100, suite="memory"),
    Workload("fit", datasets.FLIGHTS, 50, suite="memory"),
    Workload("fit", datasets.FASHION, 256, suite="memory"),
    Workload("predict", datasets.FASHION, 256, suite="memory"),
]
