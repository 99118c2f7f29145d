"""Names and numbers as they appear in tables and plots."""

import html
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

ITEM_SEPARATOR = ", "  # between the items of a table's last column, where its lines may wrap
LINE_WIDTH = 88  # characters. Display only.
_SIGNIFICANT_DIGITS = 3  # Display only.
_FIXED_POINT_RANGE = (1e-4, 1e15)  # magnitudes printed without an exponent. Display only.


def format_label(value: object, max_length: int) -> str:
    """Return `value` as one line of at most `max_length` printable characters."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    if len(text) <= max_length:
        return text
    tail_length = max_length // 3  # names often differ only in their suffix
    return f"{text[: max_length - tail_length - 1]}…{text[-tail_length:]}"


def format_feature(name: Hashable, max_length: int) -> str:
    """Like `format_label`, but a column index becomes "x0", "x1" and so on, as in scikit-learn."""
    return format_label(f"x{name}" if isinstance(name, int) else name, max_length)


def format_number(value: float) -> str:
    """Return at least 3 significant digits, and every digit before the decimal point."""
    if value and not _FIXED_POINT_RANGE[0] <= abs(value) < _FIXED_POINT_RANGE[1]:
        return f"{value:.{_SIGNIFICANT_DIGITS}g}"
    if value == round(value):
        return f"{value:,.0f}"
    decimals = _SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(abs(value))))
    return f"{value:,.{max(decimals, 0)}f}"


def format_share(share: float) -> str:
    """Return a whole percentage, which is 0% or 100% only if that is exact."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < round(share, 12) < 1 else f"{share:.0%}"


def format_text_table(rows: list[list[str]]) -> str:
    """Return aligned lines, starting with the header. The last column is free text, and wraps."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    lines = []
    for *cells, text in rows:
        prefix = "".join(f"{cell:>{width}}  " for cell, width in zip(cells, widths, strict=True))
        first, *items = text.split(ITEM_SEPARATOR)
        lines.append(prefix + first)
        for item in items:
            if len(lines[-1] + ITEM_SEPARATOR + item) < LINE_WIDTH:
                lines[-1] += ITEM_SEPARATOR + item
            else:
                lines[-1] += ITEM_SEPARATOR.rstrip()
                lines.append(" " * len(prefix) + item)
    return "\n".join(line.rstrip() for line in lines)


def format_html_table(rows: list[list[str]], caption: str) -> str:
    """Return `rows`, starting with the header, as a table in which all text is escaped."""
    lines = []
    for index, (*cells, text) in enumerate(rows):
        tag = "td" if index else "th"
        line = "".join(f"<{tag}>{_escape(cell)}</{tag}>" for cell in cells)
        lines.append(f'<tr>{line}<{tag} style="text-align: left">{_escape(text)}</{tag}></tr>')
    return f"<table>{''.join(lines)}</table><p>{_escape(caption)}</p>"


def _escape(text: str) -> str:
    """Escape HTML, and isolate each "$" so that a notebook finds no formula between two."""
    return html.escape(text).replace("$", "<span>$</span>")


def create_frame(columns: list[tuple[Hashable, Any]], labels: NDArray[Any]) -> Any:
    """Return a pandas frame that is indexed by cluster. Column names may repeat."""
    import pandas as pd  # type: ignore[import-untyped]

    frame = pd.DataFrame(dict(enumerate(values for _, values in columns)))
    frame.index = pd.Index(labels, name="cluster")
    frame.columns = pd.Index([name for name, _ in columns], tupleize_cols=False)
    return frame
