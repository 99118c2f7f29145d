import numpy as np
import pytest

from fastk._metrics.silhouette.confidence import ConfidenceSequence


def sample_until_tolerance(population, tolerance, confidence, rng):
    sequence = ConfidenceSequence(tolerance, confidence)
    sequence.add_draws(rng.choice(population, 256))
    while sequence.margin > tolerance:
        sequence.add_draws(rng.choice(population, sequence.predict_remaining_draws() + 1))
    return sequence


@pytest.mark.parametrize(
    "population",
    [
        np.linspace(-1, 1, 101),
        np.repeat([-1.0, 1.0], [1, 1]),
        np.repeat([-1.0, 1.0], [1, 199]),  # Often absent from a first batch.
        np.repeat([-1.0, 0.9], [3, 97]),
    ],
)
def test_coverage_is_at_least_confidence(population):
    rng = np.random.default_rng(0)
    runs = [sample_until_tolerance(population, 0.03, 0.9, rng) for _ in range(300)]
    assert np.mean([abs(run.value - population.mean()) <= run.margin for run in runs]) >= 0.9


def test_low_variance_reduces_sample_count():
    rng = np.random.default_rng(0)
    run = sample_until_tolerance(rng.normal(0.7, 0.1, 1000), 0.01, 0.99, rng)
    hoeffding_draws = 2 * np.log(2 / 0.01) / 0.01**2
    assert run.n_draws < hoeffding_draws / 20
