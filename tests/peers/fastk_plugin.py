"""A pytest plugin that runs scikit-learn's and SciPy's own tests against fastk.

It sets the property `reached_fastk` on each test that calls fastk, to detect vacuous passes.
"""

import sys
from pathlib import Path

import pytest
import scipy.cluster.vq
from scipy._lib._array_api import xp_capabilities_table

import fastk

PACKAGE_DIRECTORY = str(Path(fastk.__file__).parent)
VQ_NAMES = ("vq", "kmeans", "kmeans2")

fastk.patch_sklearn()
for name in VQ_NAMES:
    replacement, original = getattr(fastk.vq, name), getattr(scipy.cluster.vq, name)
    # SciPy's tests look each function up in a table of the array types that it supports.
    xp_capabilities_table[replacement] = xp_capabilities_table[original]
    setattr(scipy.cluster.vq, name, replacement)


def pytest_collection_modifyitems(items):
    replacements = {name: getattr(fastk, name) for name in fastk.__all__}
    replacements |= {name: getattr(fastk.vq, name) for name in VQ_NAMES}
    del replacements["pairwise_distances"]  # the tests use scikit-learn's as their reference
    for module in {item.module for item in items}:
        shared_names = replacements.keys() & vars(module).keys()
        assert shared_names, f"{module.__name__} imports nothing that fastk replaces"
        for name in shared_names:
            assert getattr(module, name) is replacements[name], (
                f"{module.__name__} has the unpatched {name}"
            )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    def record_fastk_call(frame, event, arg):
        if frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
            item.user_properties.append(("reached_fastk", True))
            sys.setprofile(None)

    sys.setprofile(record_fastk_call)
    try:
        return (yield)
    finally:
        sys.setprofile(None)
