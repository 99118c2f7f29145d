"""Fit the coefficients of `choose_k` on generated problems, and print them.

    python bench/fit_choose_k.py [--clustered 2500] [--noise 660] [--cache DIRECTORY]

The output is the content of src/fastk/_selection/rule/weights.py. Every fifth problem is held out
of a first fit, to report the accuracy; the printed coefficients use all problems.
"""

import argparse
import sys

import joblib
import numpy as np
from generated_problems import generate_clustered, generate_noise
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from fastk._data.local import as_local_dataset
from fastk._runtime.progress import ignore_progress
from fastk._selection.path import FitOptions
from fastk._selection.rule.duplicates import merge_duplicates
from fastk._selection.rule.evidence import collect_evidence
from fastk._selection.rule.sample import clean_sample

FALSE_POSITIVE_RATE = 0.03  # fraction of the noise problems that get a k above 1
MIN_LIKELIHOOD = 0.003  # bounds the loss of a problem whose k cannot be identified
RIDGE_PENALTY = 2e-4
HOLDOUT_STEP = 5


def measure_problem(is_noise, seed):
    """Return a problem's family and true k, and the inputs of both models."""
    problem = (generate_noise if is_noise else generate_clustered)(seed)
    data = as_local_dataset(problem.X, metric=problem.metric, n_threads=1).drop_zero_weights()
    sample = clean_sample(merge_duplicates(data), data.n_samples, n_threads=1)
    options = FitOptions(n_init=1, refine=True, n_threads=1)
    path, grid = sample.fit_path(None, options, np.random.default_rng(seed), ignore_progress)
    evidence = collect_evidence(sample, path, grid, is_adaptive=True, needs_exact_signs=True)
    return {
        "family": problem.family,
        "is_true_k": np.array(list(evidence.candidates)) == problem.k,
        "criteria": evidence.criteria,
        "signs": evidence.structure_signs,
    }


def stack_criteria(measurement):
    return np.column_stack(list(measurement["criteria"].values()))


def fit_ranking(measurements):
    """Fit a conditional logit model: a softmax over each problem's candidates."""
    problems = [(stack_criteria(m), m["is_true_k"]) for m in measurements if m["is_true_k"].any()]

    def compute_loss(weights):
        loss, gradient = 0, 0
        for criteria, is_true_k in problems:
            scores = softmax(criteria @ weights)
            likelihood = scores @ is_true_k + MIN_LIKELIHOOD
            loss -= np.log(likelihood)
            gradient -= (1 - MIN_LIKELIHOOD / likelihood) * (is_true_k - scores) @ criteria
        return (
            loss / len(problems) + RIDGE_PENALTY * weights @ weights,
            gradient / len(problems) + 2 * RIDGE_PENALTY * weights,
        )

    return minimize(compute_loss, np.zeros(problems[0][0].shape[1]), jac=True).x


def stack_signs(measurements):
    return np.array([list(measurement["signs"].values()) for measurement in measurements])


def fit_structure(clustered, noise):
    """Fit a logistic regression, and the threshold that gives `FALSE_POSITIVE_RATE`."""
    labels = np.arange(len(noise) + len(clustered)) >= len(noise)
    weights = (
        LogisticRegression(alpha=0.1, max_iter=1000)
        .fit(stack_signs(noise + clustered), labels)
        .coef_[0]
    )
    return weights, np.quantile(stack_signs(noise) @ weights, 1 - FALSE_POSITIVE_RATE)


def report_holdout(clustered, noise):
    """Print each family's accuracy on the held-out problems, to standard error."""
    training = [
        [measurement for index, measurement in enumerate(group) if index % HOLDOUT_STEP]
        for group in (clustered, noise)
    ]
    ranking_weights = fit_ranking(training[0])
    weights, threshold = fit_structure(*training)
    results = {}
    for measurement in clustered[::HOLDOUT_STEP]:
        best = (stack_criteria(measurement) @ ranking_weights).argmax()
        has_structure = stack_signs([measurement])[0] @ weights > threshold
        for name in ("all clustered", measurement["family"]):
            results.setdefault(name, []).append(has_structure and measurement["is_true_k"][best])
    results["all noise"] = stack_signs(noise[::HOLDOUT_STEP]) @ weights <= threshold
    for name, is_correct in sorted(results.items()):
        print(f"{name:20}{sum(is_correct):4} of {len(is_correct)}", file=sys.stderr)


def format_weights(names, weights):
    return "".join(f'    "{n}": {w:.2f},\n' for n, w in zip(names, weights, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--clustered", type=int, default=2500, help="problems with clusters")
    parser.add_argument("--noise", type=int, default=660, help="problems without clusters")
    parser.add_argument("--cache", help="a directory for the measurements; clear it after edits")
    parser.add_argument("--jobs", type=int, default=-1, help="worker processes")
    arguments = parser.parse_args()
    measure = joblib.delayed(joblib.Memory(arguments.cache, verbose=0).cache(measure_problem))
    run = joblib.Parallel(arguments.jobs)
    noise = run(measure(True, seed) for seed in range(arguments.noise))
    clustered = run(measure(False, seed) for seed in range(arguments.clustered))

    report_holdout(clustered, noise)
    weights, threshold = fit_structure(clustered, noise)
    print('"""The coefficients of the two linear models, as bench/fit_choose_k.py prints them."""')
    criterion_weights = format_weights(clustered[0]["criteria"], fit_ranking(clustered))
    print(f"\nCRITERION_WEIGHTS = {{\n{criterion_weights}}}")
    print(f"STRUCTURE_WEIGHTS = {{\n{format_weights(noise[0]['signs'], weights)}}}")
    print(f"STRUCTURE_THRESHOLD = {threshold:.2f}")


if __name__ == "__main__":
    main()
