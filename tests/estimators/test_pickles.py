"""Pickles hold only parameters and plain arrays, and every format version loads.

The files in pickles/ never change. To add one for a new format, run this file as a script.
"""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastk
from fastk.estimators._base import PICKLE_FORMAT

PICKLE_DIRECTORY = Path(__file__).parent / "pickles"
FRAME = pd.DataFrame({"a": np.arange(60.0) ** 2 % 37, "b": np.arange(60.0) ** 3 % 41})
NAMES = ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "ConstrainedKMeans"]

FIRST_FORMATS = {"ConstrainedKMeans": 2}  # 1 for the others
OPTIONS = {"ConstrainedKMeans": {"size_min": 11, "size_max": [11, 12, 13, 14, 15]}}


def fit_model(name):
    model = getattr(fastk, name)(5, random_state=0, **OPTIONS.get(name, {})).fit(FRAME)
    if name == "MiniBatchKMeans":  # with reassignments, so that the result depends on the RNG state
        model.set_params(reassignment_ratio=0.9).partial_fit(FRAME)
    return model


def collect_public_state(model):
    """Return the public attributes and method results of `model`, as lists and scalars."""
    state = {name: value for name, value in vars(model).items() if not name.startswith("_")}
    for method in ("predict", "transform", "score"):
        state[method] = getattr(model, method)(FRAME)
    if hasattr(model, "predict_constrained"):
        state["predict_constrained"] = model.predict_constrained(FRAME)
    if hasattr(model, "partial_fit"):
        state["partial_fit"] = model.partial_fit(FRAME[::2]).cluster_centers_
    return {name: np.asarray(value).tolist() for name, value in state.items()}


@pytest.mark.parametrize("name", NAMES)
def test_pickle_references_only_estimator_and_numpy_globals(name):
    loaded_globals = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            loaded_globals.add(name)
            return super().find_class(module, name)

    model = fit_model(name)
    restored = RecordingUnpickler(io.BytesIO(pickle.dumps(model, protocol=4))).load()
    assert loaded_globals == {name, "ndarray", "dtype", "_reconstruct"}
    assert vars(restored).keys() == vars(model).keys()
    assert collect_public_state(restored) == collect_public_state(model)


@pytest.mark.parametrize(
    ("name", "version"),
    [(name, v) for name in NAMES for v in range(FIRST_FORMATS.get(name, 1), PICKLE_FORMAT + 1)],
)
def test_unpickle_restores_all_attributes(name, version, cpu_path):
    model, expected = pickle.loads((PICKLE_DIRECTORY / f"{name}-{version}.pickle").read_bytes())
    assert vars(model).keys() == vars(fit_model(name)).keys()
    actual = collect_public_state(model)
    for key, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(actual[key], value, rtol=1e-10)
        else:
            assert actual[key] == value


def test_newer_pickle_format_raises(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fastk.estimators._base.PICKLE_FORMAT", PICKLE_FORMAT + 1)
        saved = pickle.dumps(fit_model("KMeans"))
    with pytest.raises(ValueError, match="Upgrade fastk"):
        pickle.loads(saved)


if __name__ == "__main__":
    for name in NAMES:
        with (PICKLE_DIRECTORY / f"{name}-{PICKLE_FORMAT}.pickle").open("xb") as file:
            pickle.dump((fit_model(name), collect_public_state(fit_model(name))), file, protocol=4)
