"""The matplotlib figure and axes setup that all plots share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HIGHLIGHT_COLOR = "C3"


def create_figure(**options: Any) -> Any:
    """Return `matplotlib.pyplot.subplots(**options)`, with constrained layout."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: install it, or fastk's `plot` extra.") from error
    return pyplot.subplots(layout="constrained", **options)


def resolve_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    return ax or create_figure()[1]
