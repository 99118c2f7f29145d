"""Collect the operations, workloads and libraries that the modules in operations/ define."""

import importlib
import pkgutil
from dataclasses import replace

import libraries
import numpy as np
import operations
from datasets import Dataset
from scipy import sparse
from workload import Workload

MODULES = [
    importlib.import_module(f"operations.{module.name}")
    for module in pkgutil.iter_modules(operations.__path__)
]


def merge_definitions(attribute, modules):
    merged = {}
    for module in modules:
        definitions = getattr(module, attribute, {})
        if duplicates := merged.keys() & definitions.keys():
            raise ValueError(f"{module.__name__}.{attribute} redefines {sorted(duplicates)}")
        merged |= definitions
    return merged


OPERATIONS = merge_definitions("OPERATIONS", MODULES)
LIBRARIES = merge_definitions("LIBRARIES", [libraries, *MODULES])
WORKLOADS = [workload for module in MODULES for workload in getattr(module, "WORKLOADS", [])]


def reduce_workload(workload):
    """Return the --size=quick version of a workload. Targets apply only to the full size."""
    return replace(
        workload,
        reduced=True,
        k=min(workload.k, 64 + workload.k // 16),
        n_iterations=min(workload.n_iterations, 10),
        options=workload.options | workload.quick_options,
        target=None,
    )


def convert_sparse_to_float(X):
    return X.astype(float) if sparse.issparse(X) else X


def define_extra_workloads(data_directory):
    """Yield a default fit and a silhouette score for each file that no fixed workload uses."""
    used_names = {name for w in WORKLOADS for name in (w.dataset.name, w.dataset.file_stem)}
    for path in sorted(data_directory.glob("*.npz")):
        if path.stem in used_names:
            continue
        with np.load(path) as arrays:
            k = max(len(np.unique(arrays["y"])), 2) if "y" in arrays else 16
        dataset = Dataset(path.stem, file_stem=path.stem, preprocess=convert_sparse_to_float)
        yield Workload("fit", dataset, k, "sklearn intelex", suite="extra")
        yield Workload("silhouette", dataset, k, "sklearn", suite="extra", n_samples=10_000)


def list_workloads(data_directory, quick):
    """Return the fixed and the extra workloads."""
    extra = define_extra_workloads(data_directory) if data_directory else []
    workloads = [replace(w, data_directory=data_directory) for w in [*WORKLOADS, *extra]]
    return list(map(reduce_workload, workloads)) if quick else workloads
