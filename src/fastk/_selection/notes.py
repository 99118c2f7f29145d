"""The notes of a `Choice`. Each function yields those that apply."""

from collections.abc import Iterator

from fastk._selection.gap import GapCurve
from fastk._selection.rule.recommend import Recommendation

_NEAR_TIE_RATIO = 0.4  # of an alternative's score to the best one's. Affects the notes only.


def describe_structure(k: int, recommendation: Recommendation, grid: list[int]) -> Iterator[str]:
    """Report a lack of clusters, overlap, or clusters that k-means cannot represent."""
    structure, alternatives = recommendation.structure, recommendation.alternatives
    if not alternatives:
        yield "No k above 1 could be scored: that needs more distinct rows, or other k_values."
    elif structure == "none":
        remedy = "If they must be split," if grid[0] == 1 else "k_values excludes 1; of its values,"
        yield (
            "No cluster structure was found: the rows look like one group. "
            f"{remedy} k={alternatives[0].k} scores best."
        )
    elif structure == "overlapping":
        yield f"The {k} clusters overlap: some rows could as well belong to a neighboring cluster."
    elif recommendation.is_cut_by_kmeans:
        yield (
            f"The {k} clusters are separated, but k-means cuts across them because of their shapes "
            "or sizes. Standardize the columns, or label the rows with a Gaussian mixture."
        )


def describe_alternatives(k: int, recommendation: Recommendation) -> Iterator[str]:
    """Report near ties, and the other levels of a hierarchy."""
    if recommendation.structure == "none":
        return
    best, *others = recommendation.alternatives
    ties = [other.k for other in others if other.score >= _NEAR_TIE_RATIO * best.score]
    if ties:
        yield (
            f"k={k} is in a near tie with {_format_k_values(ties)}, so another sample may "
            "prefer one of them. Compare them with fit_model."
        )
    if levels := [level for level in recommendation.levels if level not in ties]:
        yield f"The rows also form separated clusters at {_format_k_values(sorted(levels))}."


def describe_range(
    k: int, recommendation: Recommendation, grid: list[int], distinct_count: int
) -> Iterator[str]:
    """Report that the best k may lie outside `grid`."""
    is_at_edge = k == grid[-1] < distinct_count or k == grid[0] > 2
    if is_at_edge and recommendation.structure != "none":
        yield f"k={k} is at the edge of the range tried: widen k_values."


def describe_outliers(outlier_count: int) -> Iterator[str]:
    """Report the rows that were left out."""
    if outlier_count:
        subject = "1 outlier" if outlier_count == 1 else f"{outlier_count:,} outliers"
        yield (
            f"{subject}, far from all other rows, had no influence on k or on the centers. The "
            "model labels every row; model.transform shows the distances."
        )


def describe_sampling(sampled_count: int, row_count: int) -> Iterator[str]:
    """Report that k was chosen on a sample."""
    if sampled_count < row_count:
        yield (
            f"k was chosen on a random sample of {sampled_count:,} of the {row_count:,} rows, "
            "which can miss a very rare cluster: raise sample_size to look for one."
        )


def describe_gap(gap: GapCurve | None, sample_size: int) -> Iterator[str]:
    """Report that the gap curve is missing, or from fewer rows than the other curves."""
    if gap is None:
        yield "The gap statistic was left out: its references for sparse data would be dense."
    elif gap.n_samples < sample_size:
        yield f"The gap statistic was measured on a random sample of {gap.n_samples:,} rows."


def _format_k_values(k_values: list[int]) -> str:
    return " and ".join(f"k={k}" for k in k_values)
