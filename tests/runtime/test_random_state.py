import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from fastk._runtime.random_state import create_random_state


@pytest.mark.parametrize("seed", [0, 42, 2**32 - 1])
def test_state_equals_numpy_state(seed):
    expected = np.random.RandomState(seed)
    actual = pickle.loads(pickle.dumps(create_random_state(seed)))
    assert_equal(actual.get_state(), expected.get_state())
    assert_array_equal(actual.normal(size=5), expected.normal(size=5))


def test_pickle_does_not_name_fastk():
    assert b"fastk" not in pickle.dumps(create_random_state(0))
