"""Group the records of a run by workload, and compare fastk's with the other libraries'."""

import math
from dataclasses import dataclass

MAX_INERTIA_RATIO = 1.02  # a fit with a higher inertia than this times the other's is a loss


def describe_differences(first, second):
    """Return a description of each value in two records' summaries that exceeds the tolerance."""
    differences = []
    for key, value in first["summary"].items():
        other = second["summary"][key]
        tolerance = 0 if key == "iterations" else max(first["tolerance"], second["tolerance"])
        if not math.isclose(value, other, rel_tol=tolerance, abs_tol=tolerance / 10):
            differences.append(f"{key} {value:.5g} against {second['library']}'s {other:.5g}")
    return differences


@dataclass(frozen=True)
class Comparison:
    """fastk's record beside another library's, on one workload."""

    fastk: dict
    other: dict

    @property
    def inertia_ratio(self):
        """fastk's inertia over the other's, each a mean over seeds; None if there is none."""
        if "inertia" not in self.fastk["summary"]:
            return None
        return self.fastk["summary"]["inertia"] / self.other["summary"]["inertia"]

    @property
    def is_worse_fit(self):
        return (self.inertia_ratio or 0) > MAX_INERTIA_RATIO

    @property
    def ratio(self):
        """The other's time over fastk's; for a worse fit, at most its inertia over fastk's.

        So a ratio below 1 is a loss of either kind, and no speed compensates for a worse fit.
        """
        speed_ratio = self.other["seconds"] / self.fastk["seconds"]
        return min(speed_ratio, 1 / self.inertia_ratio) if self.is_worse_fit else speed_ratio


@dataclass(frozen=True)
class ResultRow:
    """One workload's records, by library name."""

    records: dict

    def __getitem__(self, key):
        """Return a value that all the records share."""
        return next(iter(self.records.values()))[key]

    def get_records(self, role):
        return [record for record in self.records.values() if record["role"] == role]

    @property
    def fastk(self):
        return self.records.get("fastk")

    @property
    def peers(self):
        """The peers' records, fastest first."""
        return sorted(self.get_records("peer"), key=lambda record: record["seconds"])

    @property
    def peer_comparison(self):
        """The comparison with the fastest peer, or None."""
        return Comparison(self.fastk, self.peers[0]) if self.fastk and self.peers else None

    @property
    def baseline_comparisons(self):
        """The comparison with each baseline, by commit."""
        baselines = self.get_records("baseline") if self.fastk else []
        return {record["library_title"]: Comparison(self.fastk, record) for record in baselines}


def group_records(records):
    """Return a row for each workload. A later record of a library replaces an earlier one."""
    rows = {}
    for record in records:
        key = record["workload"], record["n_samples"], record["dtype"]
        rows.setdefault(key, ResultRow({})).records[record["library"]] = record
    return list(rows.values())
