import numpy as np
import pytest
from matplotlib import pyplot
from scipy import sparse

import fastk

pytestmark = pytest.mark.usefixtures("render_figures")


@pytest.mark.parametrize("select_k", [fastk.elbow, fastk.gap_statistic, fastk.silhouette_sweep])
def test_curve_plot_marks_selected_k(select_k, make_grid_blobs):
    result = select_k(make_grid_blobs(2, 2), range(2, 8), random_state=0)
    ax = pyplot.subplots()[1]
    assert result.plot(ax) is ax
    assert ax.get_title() == f"{result.method}: k = 4"
    np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [result.k_values, result.scores])
    assert ax.lines[-1].get_xydata().tolist() == [[4, result.scores[2]]]
    assert ax.containers[0].has_yerr == (select_k is fastk.gap_statistic)


@pytest.mark.parametrize(("layout", "n_panels"), [(np.asarray, 7), (sparse.csr_array, 6)])
def test_overview_has_one_panel_per_method(layout, n_panels, make_grid_blobs):
    choice = fastk.choose_k(layout(make_grid_blobs(2, 2)), random_state=0)
    axes = choice.plot().axes
    assert len(axes) == n_panels
    assert axes[0].get_title().startswith("Recommended: k = 4")
    assert all(ax.texts[0].get_text().endswith("k = 4") for ax in axes[2:])


def test_overview_replaces_given_axes(petals):
    figure, (kept, replaced) = pyplot.subplots(2)
    assert fastk.choose_k(petals).plot(replaced) is figure
    assert kept in figure.axes
    assert len(figure.axes) == 8
