"""A workload, which is one row of the results, and the inputs that its libraries share."""

from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from datasets import Dataset, subsample_rows
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import check_array


@dataclass(frozen=True, eq=False)
class Workload:
    operation: str  # a key of a module's OPERATIONS
    dataset: Dataset
    k: int
    libraries: str = ""  # those measured besides fastk, separated by spaces
    target: float | None = None  # the minimum expected speed ratio to the fastest peer
    _: KW_ONLY
    suite: str = "main"  # or "memory", "extra", "random"
    n_samples: int | None = None  # overrides the dataset's
    n_iterations: int = 25
    weighted: bool = False
    options: dict = field(default_factory=dict)  # for the adapters, as `inputs.options`
    quick_options: dict = field(default_factory=dict)  # override `options` at --size=quick
    # registry.py sets these two from the command line.
    data_directory: Path | None = None
    reduced: bool = False

    @property
    def is_substitute(self):
        """Whether generated rows replace a missing file."""
        return bool(self.dataset.file_stem) and not self.dataset.find_file(self.data_directory)

    @property
    def name(self):
        prefix = "like_" if self.is_substitute else ""
        suffix = f"_n{self.n_samples}" if self.n_samples else ""
        return f"{self.suite}-{self.operation}-{prefix}{self.dataset.name}{suffix}-k{self.k}"


def to_dense(X):
    return X.toarray() if sparse.issparse(X) else X


def to_float32(X):
    return np.ascontiguousarray(X, dtype=np.float32)


class WorkloadInputs:
    """The arguments of the timed calls. They are picklable, and fastk computes none of them."""

    def __init__(self, workload):
        self.k, self.n_iterations = workload.k, workload.n_iterations
        self.options = workload.options
        self.X = workload.dataset.load_rows(
            workload.data_directory, workload.n_samples, workload.reduced
        )
        self.n_samples, self.n_features = self.X.shape
        rng = np.random.default_rng(0)
        self.sample_weight = rng.uniform(1, 4, self.n_samples) if workload.weighted else None
        self.X_float = check_array(  # X as a C-ordered array or a CSR matrix, float32 or float64
            self.X, accept_sparse="csr", dtype=[np.float64, np.float32], order="C"
        )
        self.X_subsample = subsample_rows(self.X_float, max(20_000, 4 * self.k))
        self.initial_centers = self._sample_initial_centers()

    def _sample_initial_centers(self):
        """Return k random rows; distinct, because libraries relocate empty clusters differently."""
        rng = np.random.default_rng(0)
        _, distinct = np.unique(self.X_subsample @ rng.random(self.n_features), return_index=True)
        return to_dense(self.X_subsample[np.resize(rng.permutation(distinct), self.k)])

    @cached_property
    def centers(self):
        model = KMeans(self.k, init=self.initial_centers, max_iter=self.n_iterations)
        return model.fit(self.X_subsample).cluster_centers_

    @cached_property
    def labels(self):
        return pairwise_distances_argmin(self.X_float, self.centers).astype(np.int32)

    @contextmanager
    def forbid_lazy_inputs(self):
        """Raise if a cached property is first computed inside the block, where it is measured."""
        cached_before = set(vars(self))
        yield
        if computed := set(vars(self)) - cached_before:
            raise RuntimeError(f"the measured call computed {computed}; read them in the adapter")

    def describe_dtype(self):
        dtype = np.asarray(to_dense(self.X[:1])).dtype
        return f"{dtype} CSR" if sparse.issparse(self.X) else str(dtype)


load_inputs = lru_cache(maxsize=1)(WorkloadInputs)
