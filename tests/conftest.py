import io
import os

import pytest

from fastk._cpu import get_supported_paths
from fastk._runtime import dispatch


@pytest.fixture(
    params=[dispatch.cpu_path] if os.environ.get("FASTK_ISA") else get_supported_paths()
)
def cpu_path(request, monkeypatch):
    """Run the test on each supported CPU path, or only on FASTK_ISA if it is set."""
    monkeypatch.setattr(dispatch, "core", dispatch.load_core(request.param))
    return request.param


@pytest.fixture
def render_figures():
    """Renders and closes every figure that a test creates, since some errors occur only then."""
    from matplotlib import pyplot

    pyplot.switch_backend("Agg")
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO(), dpi=30)
    pyplot.close("all")
