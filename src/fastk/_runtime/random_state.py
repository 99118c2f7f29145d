"""Seeds a `RandomState` cheaply. Import this module lazily: it loads `numpy.random`."""

from typing import Any

from numpy.random import MT19937, RandomState
from numpy.random.bit_generator import ISeedSequence


class _ZeroSeedSequence(ISeedSequence):
    def generate_state(self, n_words: int, dtype: Any = None) -> Any:
        return [0] * n_words


def create_random_state(seed: int) -> RandomState:
    """Return `RandomState(seed)`.

    That constructor hashes system entropy into a state which `seed` then overwrites, and so takes
    half the time of a small fit.
    """
    random_state = RandomState(MT19937(_ZeroSeedSequence()))  # type: ignore[arg-type]
    random_state.seed(seed)
    return random_state
