"""Choose k four ways on the petals of the Iris flowers.

This repeats the experiment of the paper "Research on K-Value Selection Method of K-Means
Clustering Algorithm", and prints its results beside ours. Its times are from its own machine.
"""

import time
from functools import partial

from sklearn.datasets import load_iris

import fastk

petals = load_iris().data[:, 2:]
fit_options = {"n_init": 20, "random_state": 0}
compute_gap = partial(
    fastk.gap_statistic, petals, range(1, 9), n_refs=100, reference="box", **fit_options
)

# (method name, fastk call, the paper's k, the paper's time in seconds)
experiments = [
    ("Elbow", partial(fastk.elbow, petals, range(1, 9), **fit_options), 2, 1.830),
    ("Gap statistic, largest rise", partial(compute_gap, rule="largest_rise"), 2, 9.763),
    ("Gap statistic, Tibshirani's rule", partial(compute_gap, rule="tibshirani"), 2, 9.763),
    ("Silhouette", partial(fastk.silhouette_sweep, petals, range(2, 9), **fit_options), 2, 8.648),
    ("Canopy", partial(fastk.canopy, petals), 2, 2.120),
]

print(f"{'method':34}{'k':>2}{'time':>12}{'paper k':>10}{'paper time':>13}")
for name, select_k, paper_k, paper_seconds in experiments:
    start = time.perf_counter()
    k = select_k().k
    milliseconds = 1000 * (time.perf_counter() - start)
    print(f"{name:34}{k:2}{milliseconds:9.1f} ms{paper_k:10}{1000 * paper_seconds:10.0f} ms")

print("\nThe paper's k for the gap statistic is where the curve rises most. Tibshirani's rule,")
print("which the paper states, goes on to where the curve levels off: see docs/choosing-k.md.")
