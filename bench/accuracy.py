"""How often `choose_k`, and each simple criterion, finds the true number of clusters.

    python bench/accuracy.py [FILE ...] [--standardize] [--seeds 3] [--mixtures 100] [--noise 220]

Each FILE is a .npz archive with rows `X` and labels `y`, or with `NAME/X` and `NAME/y` for several
sets. A set without labels counts only for the agreement between seeds. Generated mixtures and
noise follow. No method is told where to look for k.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from generated_problems import Problem, generate_noise, standardize_columns

import fastk

MIN_SEPARATION = 8.0
FIRST_NOISE_SEED = 10**6  # above every seed that fit_choose_k.py uses
MIN_SEED_AGREEMENT = 0.9


def load_problems(paths, is_standardized):
    for path in paths:
        with np.load(path) as arrays:
            for prefix in [key[:-1] for key in arrays if key.rpartition("/")[2] == "X"]:
                X = arrays[f"{prefix}X"].astype(float)
                k = len(np.unique(arrays[f"{prefix}y"])) if f"{prefix}y" in arrays else None
                name = prefix.rstrip("/") or path.stem
                yield Problem(name, standardize_columns(X) if is_standardized else X, k)


def generate_mixtures(count, rng):
    """Yield mixtures of 2 to 30 Gaussians in 2 to 64 dimensions, of 25 to 300 rows each."""
    for _ in range(count):
        k, n_features = rng.integers(2, 31), round(2 ** rng.uniform(1, 6))
        side = MIN_SEPARATION * k ** (1 / n_features) * rng.uniform(0.7, 2.0)
        centers = rng.uniform(0, side, (1, n_features))
        while len(centers) < k:
            center = rng.uniform(0, side, n_features)
            if np.linalg.norm(centers - center, axis=1).min() > MIN_SEPARATION:
                centers = np.vstack([centers, center])
            else:
                side *= 1.002
        labels = np.repeat(np.arange(k), (25 * 12 ** rng.random(k)).astype(int))
        noise = rng.normal(size=(len(labels), n_features))
        yield Problem(
            "mixture", centers[labels] + rng.uniform(0.6, 1.2, k)[labels, None] * noise, k
        )


def report_accuracy(title, problems, seed_count):
    """Print the recommendations for each problem, then each method's hits with each seed."""
    print(f"\n{title}\n{'':34}true  recommended")
    hits = [Counter() for _ in range(seed_count)]
    problem_count = labeled_count = stable_count = 0
    for name, X, true_k, metric in problems:
        choices = [
            fastk.choose_k(X, metric=metric, random_state=seed, progress=False)
            for seed in range(seed_count)
        ]
        picks = [choice.k for choice in choices]
        label = f"{name} {X.shape[0]} x {X.shape[1]}"
        print(f"{label:34}{true_k or '':>4} ", *picks, choices[0].structure, flush=True)
        problem_count += 1
        stable_count += max(Counter(picks).values()) >= MIN_SEED_AGREEMENT * seed_count
        if true_k is None:
            continue
        labeled_count += 1
        for counter, choice in zip(hits, choices, strict=True):
            counter["choose_k"] += choice.k == true_k
            counter["first 3 alternatives"] += true_k in [k for k, _ in choice.alternatives[:3]]
            counter.update({method: int(k == true_k) for method, k in choice.picks.items()})
    print(f"Correct, of {labeled_count}, with each seed:")
    for method in hits[0]:
        print(f"  {method:22}", *(f"{counter[method]:4}" for counter in hits))
    if seed_count > 1:
        print(f"The same k with {MIN_SEED_AGREEMENT:.0%} of the seeds:", end=" ")
        print(f"{stable_count} of {problem_count}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", type=Path, help=".npz archives")
    parser.add_argument("--standardize", action="store_true", help="scale the files' columns")
    parser.add_argument("--seeds", type=int, default=3, help="seeds for each set in the files")
    parser.add_argument("--mixtures", type=int, default=100, help="mixtures to generate")
    parser.add_argument("--noise", type=int, default=220, help="sets of noise to generate")
    parser.add_argument("--data-seed", type=int, default=0, help="seeds the generated data")
    arguments = parser.parse_args()
    if arguments.files:
        problems = load_problems(arguments.files, arguments.standardize)
        report_accuracy("Files", problems, arguments.seeds)
    if arguments.mixtures:
        rng = np.random.default_rng(arguments.data_seed)
        report_accuracy("Generated mixtures", generate_mixtures(arguments.mixtures, rng), 1)
    if arguments.noise:
        first = FIRST_NOISE_SEED + arguments.data_seed * arguments.noise
        report_accuracy("Noise", map(generate_noise, range(first, first + arguments.noise)), 1)


if __name__ == "__main__":
    main()
