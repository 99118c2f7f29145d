"""Runs the tests that scikit-learn and SciPy install, with their names bound to fastk's."""

import ast
import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

# Each excluded test, and the private name of scikit-learn or SciPy that it depends on.
EXCLUDED_TESTS = {
    "sklearn.cluster.tests.test_k_means": {
        "test_relocate_empty_clusters": "_relocate_empty_clusters_dense",
        "test_minibatch_update_consistency": "_mini_batch_step",
        "test_minibatch_reassign": "_mini_batch_step",
        "test_euclidean_distance": "_euclidean_dense_dense_wrapper",
        "test_inertia": "_inertia_dense",
        "test_is_same_clustering": "_is_same_clustering",
        "test_sample_weight_init": "_init_centroids",
        "test_sample_weight_zero": "_init_centroids",
        "test_kmeans_tol_scaled_by_mean_feature_variance": "_tol",
        "test_kmeans_blas_limited_in_openmp_loop": "_kmeans",
        "test_kmeans_plusplus_sample_candidates": "_kmeans_plusplus_sample_candidates",
        "test_kmeans_plusplus_sample_candidates_rounding": "_kmeans_plusplus_sample_candidates",
    },
    "sklearn.cluster.tests.test_bisect_k_means": {},
    "sklearn.metrics.cluster.tests.test_unsupervised": {
        "test_silhouette_reduce": "_silhouette_reduce",
    },
    "scipy.cluster.vq.tests.test_vq": {
        "test__vq_sametype": "_vq",
        "test__vq_invalid_type": "_vq",
        "test_vq_1d": "_vq",
        "test_vq_large_nfeat": "_vq",
        "test_vq_large_features": "_vq",
        "test_krandinit": "_krandinit",
    },
}
# These expect a ValueError for input that fastk accepts, and must fail for that reason alone.
ACCEPTED_INPUT = ("test_kmeans_plusplus_sparse_int64_indices",)
# These must pass too, but they test functions that fastk does not replace.
NOT_REPLACED = ("test_whiten", "test_py_vq")


def run_against_fastk(module, output_directory):
    """Run the tests of `module` and return the `testcase` elements of the JUnit XML report."""
    paths = [str(Path(__file__).parent), *sys.path]
    environment = {"PYTHONPATH": os.pathsep.join(paths), "SKLEARN_RUN_FLOAT32_TESTS": "1"}
    options = ["-p", "fastk_plugin", "-p", "no:cacheprovider", "--junitxml=report.xml"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", module],
        cwd=output_directory,
        env=os.environ | environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), (
        process.stdout + process.stderr
    )
    return list(ElementTree.parse(output_directory / "report.xml").iter("testcase"))


def get_failure_reason(case):
    if case.get("name").startswith(ACCEPTED_INPUT):
        accepted = case.find("failure[@message='Failed: DID NOT RAISE ValueError']") is not None
        return None if accepted else "expected fastk to accept the input"
    for outcome in ("failure", "error", "skipped"):
        if (element := case.find(outcome)) is not None:
            return f"{outcome}: {element.get('message')}"
    reached = case.find("properties/property[@name='reached_fastk']") is not None
    return None if reached or case.get("name").startswith(NOT_REPLACED) else "never reached fastk"


@pytest.mark.parametrize("module", EXCLUDED_TESTS)
def test_every_public_test_passes_on_fastk(module, tmp_path):
    cases = [
        case
        for case in run_against_fastk(module, tmp_path)
        if case.get("name").partition("[")[0] not in EXCLUDED_TESTS[module]
    ]
    assert cases
    failures = [
        f"{case.get('name')}: {get_failure_reason(case)}"
        for case in cases
        if get_failure_reason(case)
    ]
    assert not failures, "\n\n".join(failures)


@pytest.mark.parametrize("module", EXCLUDED_TESTS)
def test_each_excluded_test_uses_its_private_name(module):
    source = Path(importlib.util.find_spec(module).origin).read_text(encoding="utf-8")
    nodes = ast.walk(ast.parse(source))
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    for test_name, private_name in EXCLUDED_TESTS[module].items():
        parts = ast.walk(functions[test_name])
        assert private_name in {getattr(part, "id", getattr(part, "attr", None)) for part in parts}
