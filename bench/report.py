"""Print the full tables of benchmark runs as Markdown, and optionally draw their chart.

Each run is a `--benchmark-json` file. Where runs overlap, the later file takes precedence.
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from results import group_records
from tables import format_comparison, format_tables

CHARTED_OPERATIONS = ["fit", "embedding_fit", "iterate", "predict", "silhouette"]
WIN_COLOR, LOSS_COLOR = "#2a6fb0", "#c0504d"


def draw_chart(rows, setting):
    """Return a figure with one bar a workload, on a log scale, grouped by operation."""
    figure = Figure(figsize=(8, 1.2 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels, title = [], None
    for row in rows:
        if row["title"] != title:
            title = row["title"]
            labels.append((title, "bold"))
        comparison = row.peer_comparison
        color = WIN_COLOR if comparison.ratio >= 1 else LOSS_COLOR
        axes.barh(len(labels), comparison.ratio - 1, left=1, height=0.7, color=color)
        text = f"  {format_comparison(comparison)} {comparison.other['library_title']}"
        axes.text(max(comparison.ratio, 1), len(labels), text, va="center", size=8)
        labels.append((f"{row['dataset']}, k={row['k']}", "normal"))

    ratios = [1, *(row.peer_comparison.ratio for row in rows)]
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set(xlim=(min(ratios), 3 * max(ratios)), ylim=(len(labels), -1), axisbelow=True)
    axes.set_yticks(range(len(labels)), [text for text, _ in labels], size=9)
    for tick, (_, weight) in zip(axes.get_yticklabels(), labels, strict=True):
        tick.set_weight(weight)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="x", color="0.9")
    axes.spines[:].set_visible(False)
    axes.set_xlabel(f"{setting['CPU']}, {setting['threads']} threads", color="0.4")
    figure.suptitle("fastk's speed, relative to the fastest peer on each input", weight="bold")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN.json")
    parser.add_argument("--chart", type=Path, metavar="FILE.png", help="of the main workloads")
    arguments = parser.parse_args()

    runs = [json.loads(path.read_text()) for path in arguments.runs]
    records = [benchmark["extra_info"] for run in runs for benchmark in run["benchmarks"]]
    settings = [run["setting"] for run in runs]
    for name, table in format_tables(records, settings).items():
        print(f"## {name}\n\n{table}\n")

    if arguments.chart:
        rows = [r for r in group_records(records) if r["suite"] == "main" and r.peer_comparison]
        charted = [row for name in CHARTED_OPERATIONS for row in rows if row["operation"] == name]
        draw_chart(charted, settings[-1]).savefig(arguments.chart, dpi=130)


if __name__ == "__main__":
    main()
