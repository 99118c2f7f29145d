import numpy as np
import pytest

from fastk._runtime import dispatch


@pytest.fixture
def core(cpu_path):
    """The compiled kernels of each CPU path."""
    return dispatch.core


@pytest.fixture
def lane_count(core):
    return core.get_kernel_parameters()["lanes"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def quant_max(core):
    """The largest int8 code value. Skips the test on a CPU path without int8 codes."""
    return core.get_kernel_parameters()["quant_max"] or pytest.skip("no int8 micro-kernel")


@pytest.fixture(params=["float32", "int8", "sparse"])
def code_type(request):
    if request.param == "int8":
        request.getfixturevalue("quant_max")
    return request.param
