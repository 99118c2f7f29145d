"""Format the records of a run as Markdown tables."""

import math
from collections import defaultdict
from statistics import geometric_mean

from results import describe_differences, group_records

MEANS_LABELS = {
    "main": "{}",
    "extra": "{}, other files",
    "small": "{}, small input",
    "random": "Random workloads",
}


def format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def format_ratio(value):
    return f"{format_number(value)}x"


def format_milliseconds(record):
    return format_number(1000 * record["seconds"]) if record else ""


def format_comparison(comparison):
    if not comparison:
        return ""
    return format_ratio(comparison.ratio) + " (loss: inertia)" * comparison.is_worse_fit


def format_inertia_ratio(comparison):
    return f"{comparison.inertia_ratio:.4f}" if comparison and comparison.inertia_ratio else ""


def format_markdown(rows):
    """Return dictionaries of cells as an aligned table, without its empty columns."""
    columns = dict.fromkeys(key for row in rows for key in row)
    columns = [key for key in columns if any(row.get(key, "") != "" for row in rows)]
    lines = [columns, *([str(row.get(key, "")) for key in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    padded = (map(str.ljust, line, widths, strict=True) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def build_workload_cells(row):
    shape = f"{row['n_samples']:,} x {row['n_features']:,} {row['dtype']}"
    return {"operation": row["title"], "data": row["dataset"], "shape": shape, "k": row["k"]}


def build_speed_cells(row):
    cells = build_workload_cells(row) | {"fastk, ms": format_milliseconds(row.fastk)}
    fastest, *slower = row.peers or [None]
    comparison = row.peer_comparison
    target = ""
    if comparison and row["target"]:
        target = f"{row['target']}x" + " MISSED" * (comparison.ratio < row["target"])
    differences = [describe_differences(row.fastk, peer) for peer in row.peers if row.fastk]
    cells |= {
        "fastest peer": fastest["library_title"] if fastest else "",
        "its ms": format_milliseconds(fastest),
        "ratio": format_comparison(comparison),
        "target": target,
        "inertia ratio": format_inertia_ratio(comparison),
        "other peers, ms": "; ".join(
            f"{peer['library_title']} {format_milliseconds(peer)}" for peer in slower
        ),
        "results differ": "; ".join(messages[0] for messages in differences if messages),
    }
    for baseline in row.get_records("baseline"):
        commit = baseline["library_title"]
        comparison = row.baseline_comparisons.get(commit)
        cells[f"{commit}, ms"] = format_milliseconds(baseline)
        cells[f"ratio to {commit}"] = format_comparison(comparison)
        cells[f"inertia ratio to {commit}"] = format_inertia_ratio(comparison)
    return cells


def build_means_table(rows):
    """Summarize the ratios to the fastest peer, then those to each baseline."""
    groups = defaultdict(list)
    for suite, label_format in MEANS_LABELS.items():
        for row in (row for row in rows if row["suite"] == suite):
            label = label_format.format(row["title"])
            if row.peer_comparison:
                groups["", label].append(row.peer_comparison.ratio)
            for commit, comparison in row.baseline_comparisons.items():
                groups[commit, label].append(comparison.ratio)
    return [
        {
            "operation": label,
            "baseline": commit,
            "workloads": len(ratios),
            "losses": sum(ratio < 1 for ratio in ratios),
            "geometric mean": format_ratio(geometric_mean(ratios)),
            "worst": format_ratio(min(ratios)),
            "best": format_ratio(max(ratios)),
        }
        for (commit, label), ratios in sorted(groups.items(), key=lambda item: item[0][0])
        if len(ratios) > 1
    ]


def build_threads_cells(row, n_threads):
    """Estimate the serial fraction twice by Amdahl's law: time = serial + parallel / n_threads.

    With the one-thread time as the total work, contention for caches and memory bandwidth counts
    as serial. With the threaded call's own CPU time as the total work, only idle time does.
    """

    def format_serial_fraction(speed_up):
        return f"{max(0, n_threads / speed_up - 1) / (n_threads - 1):.1%}"

    one_thread = row.records["one_thread"]
    speed_up = one_thread["seconds"] / row.fastk["seconds"]
    return build_workload_cells(row) | {
        "1 thread, ms": format_milliseconds(one_thread),
        f"{n_threads} threads, ms": format_milliseconds(row.fastk),
        "speed-up": format_ratio(speed_up),
        "serial, by speed-up": format_serial_fraction(speed_up),
        "serial, by idle time": format_serial_fraction(row.fastk["busy_cores"]),
    }


def build_rate_cells(row):
    """Divide 2nkd operations by the call's time: an effective rate where the 8-bit screen runs."""
    gigaflop = 2 * row["n_samples"] * row["k"] * row["n_features"] / 1e9
    return build_workload_cells(row) | {
        f"{record['library_title']}, GFLOP/s": format_number(gigaflop / record["seconds"])
        for record in row.records.values()
    }


def build_growth_cells(row):
    return build_workload_cells(row) | {
        "ms": format_milliseconds(row.fastk),
        "µs a row": format_number(1e6 * row.fastk["seconds"] / row["n_samples"]),
    }


def build_memory_cells(row):
    peaks = {f"{r['library_title']}, MiB": f"{r['peak_mib']:,.1f}" for r in row.records.values()}
    bound = {"fastk's bound, MiB": format_number(row["bound_mib"])}
    return build_workload_cells(row) | bound | peaks


def build_setting_table(settings):
    """List each setting's distinct values over the runs."""
    values = defaultdict(dict)
    for setting in settings:
        for key, value in setting.items():
            values[key] |= dict.fromkeys(value if isinstance(value, list) else [str(value)])
    return [{"setting": key, "value": ", ".join(distinct)} for key, distinct in values.items()]


def format_tables(records, settings):
    """Return each non-empty table as Markdown, by name."""
    rows, n_threads = group_records(records), settings[-1]["threads"]
    suites = defaultdict(list)
    for row in rows:
        suites["rate" if row["operation"] == "assign_rate" else row["suite"]].append(row)
    suites["random"].sort(key=lambda r: r.peer_comparison.ratio if r.peer_comparison else math.inf)
    timed = [row for row in rows if row["suite"] == "main" and row.fastk]
    scaled = [row for row in timed if "one_thread" in row.records and n_threads > 1]
    tables = {
        "setting": build_setting_table(settings),
        "speed": [build_speed_cells(row) for row in suites["main"]],
        "extra": [build_speed_cells(row) for row in suites["extra"]],
        "random": [build_speed_cells(row) for row in suites["random"]],
        "threads": [build_threads_cells(row, n_threads) for row in scaled],
        "rate": [build_rate_cells(row) for row in suites["rate"]],
        "growth": [build_growth_cells(r) for r in timed if r["operation"] == "silhouette_estimate"],
        "memory": [build_memory_cells(row) for row in suites["memory"]],
        "means": build_means_table(rows),
    }
    return {name: format_markdown(table) for name, table in tables.items() if table}
