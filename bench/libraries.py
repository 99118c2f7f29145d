"""The measured libraries: their modules, display names and environments."""

import importlib
from dataclasses import KW_ONLY, dataclass, field
from functools import partial

from environments import PEERS_ENVIRONMENT


class UnavailableError(Exception):
    """A library or program is not installed, so its measurement is skipped."""


@dataclass(frozen=True)
class Library:
    title: str
    modules: tuple[str, ...]  # searched in order for each name that an adapter uses
    _: KW_ONLY
    environment: str | None = None  # a subdirectory of --environments; None is this process
    role: str = "peer"  # or "fastk", "baseline", or "diagnostic": neither fastk nor a peer
    adapter_name: str | None = None  # its key in `Operation.adapters`, if not its own name
    call_options: dict = field(default_factory=dict)  # passed to every function and class
    min_tolerance: float = 0  # a lower bound on `Operation.tolerance`


def define_baseline(commit):
    """Return the library for an earlier commit of fastk."""
    return Library(commit, ("fastk",), environment=commit, role="baseline", adapter_name="fastk")


define_external_peer = partial(Library, environment=PEERS_ENVIRONMENT)
# superkmeans accepts no initial centres, so its inertia differs more.
define_superkmeans = partial(define_external_peer, modules=("superkmeans",), min_tolerance=0.05)

LIBRARIES = {
    "fastk": Library("fastk", ("fastk",), role="fastk"),
    "one_thread": Library(
        "fastk, 1 thread",
        ("fastk",),
        role="diagnostic",
        adapter_name="fastk",
        call_options={"n_threads": 1},
    ),
    "blas": Library("BLAS product", ("numpy",), role="diagnostic"),
    "sklearn": Library("scikit-learn", ("sklearn.cluster", "sklearn.metrics")),
    "scipy": Library("SciPy", ("scipy.cluster", "scipy.spatial.distance")),
    "numpy": Library("NumPy", ("numpy",)),
    "faiss": Library("faiss", ("faiss",)),
    "bkmeans": Library("bkmeans", ("bkmeans",)),
    "clusgap": Library("R clusGap", ()),
    "intelex": define_external_peer("intelex", ("sklearnex.cluster",)),
    "daal4py": define_external_peer("daal4py", ("daal4py",)),
    "dask_ml": define_external_peer("dask-ml", ("dask_ml.cluster",)),
    "genieclust": define_external_peer("genieclust", ("genieclust.cluster_validity",)),
    "scalable": define_external_peer("silhouette-scalable", ("silhouette_scalable",)),
    "superkmeans": define_superkmeans("superkmeans (approximate)"),
    "superkmeans_sq8": define_superkmeans("superkmeans sq8 (approximate)"),
}


class LibraryProxy:
    """A library's public names in one namespace, so that libraries can share an adapter."""

    def __init__(self, library):
        self._call_options = library.call_options
        try:
            self._modules = [importlib.import_module(name) for name in library.modules]
        except ModuleNotFoundError as error:
            raise UnavailableError(f"{library.title} is not installed: {error}") from error

    def __getattr__(self, name):
        module = next((m for m in self._modules if hasattr(m, name)), self._modules[0])
        attribute = getattr(module, name)
        return partial(attribute, **self._call_options) if self._call_options else attribute
