"""scikit-learn's conventions, on all estimators."""

import inspect

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import sklearn
import sklearn.cluster
import threadpoolctl
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted

import fastk
from fastk._runtime import threads

DROP_IN_ESTIMATORS = [fastk.KMeans, fastk.MiniBatchKMeans, fastk.BisectingKMeans]
ESTIMATORS = [*DROP_IN_ESTIMATORS, fastk.ConstrainedKMeans]
X, _, LABELS = oracle.make_four_blobs(50)
COLUMNS = {"east": X[:, 0], "north": X[:, 1]}

# scikit-learn's own estimators fail these too.
EXPECTED_FAILURES = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "repeated and weighted rows give different random initializations",
)


@pytest.fixture(params=ESTIMATORS)
def model(request):
    return request.param(4, n_init=5, random_state=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@estimator_checks.parametrize_with_checks(
    [estimator(2, n_init=2) for estimator in ESTIMATORS]
    + [fastk.ConstrainedKMeans(2, balanced=True)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_sklearn_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_global_set_output_transform_polars",
    ],
)
def test_sklearn_feature_name_and_set_output_checks_pass(model, check):
    getattr(estimator_checks, check)(type(model).__name__, model)


@pytest.mark.parametrize("estimator", DROP_IN_ESTIMATORS)
def test_parameters_and_attributes_match_sklearn(estimator):
    sklearn_class = getattr(sklearn.cluster, estimator.__name__)
    parameters = inspect.signature(estimator).parameters
    for name, expected in inspect.signature(sklearn_class).parameters.items():
        assert parameters[name].kind == expected.kind
        assert parameters[name].default == ("auto" if name == "algorithm" else expected.default)
    public_names = {name for name in dir(sklearn_class().fit(X)) if not name.startswith("_")}
    assert public_names <= set(dir(estimator().fit(X)))


@pytest.mark.parametrize(("library", "name"), [(pd, "pandas"), (pl, "polars")])
def test_dataframe_input_and_output_keep_feature_names(model, library, name):
    frame = library.DataFrame(COLUMNS)
    expected = clone(model).fit_transform(X)
    distances = model.set_output(transform=name).fit_transform(frame)
    assert isinstance(distances, library.DataFrame)
    assert list(distances.columns) == [f"{type(model).__name__.lower()}{j}" for j in range(4)]
    np.testing.assert_array_equal(distances.to_numpy(), expected)
    assert model.feature_names_in_.tolist() == ["east", "north"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["north", "east"]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_grid_search_over_pipeline_selects_true_k(model):
    parameter = f"{type(model).__name__.lower()}__n_clusters"
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model),
        {parameter: [2, 4, 7]},
        scoring="adjusted_rand_score",
        cv=KFold(2, shuffle=True, random_state=0),
        error_score="raise",
    )
    assert search.fit(X, LABELS).best_params_ == {parameter: 4}


def test_weights_are_routed_to_fit_and_score(model):
    weights = np.random.default_rng(0).random(len(X))
    expected = clone(model).fit(X, sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = make_pipeline(clone(model)).fit(X, sample_weight=weights)
        assert pipeline.score(X, sample_weight=weights) == expected.score(X, sample_weight=weights)
    np.testing.assert_array_equal(pipeline[0].cluster_centers_, expected.cluster_centers_)


def test_threadpoolctl_limits_thread_pool_size(model, monkeypatch):
    monkeypatch.setattr(threads, "_OMP_NUM_THREADS", "3")
    with threadpoolctl.threadpool_limits(1, user_api="openmp"):
        model.fit(X)
        assert threads._state.thread_pool.size == 1
    model.fit(X)
    assert threads._state.thread_pool.size == 3


def test_failed_fit_leaves_attributes_unchanged(model):
    X_with_nan = np.vstack([X, [[np.nan, 0]]])
    with pytest.raises(ValueError, match="NaN, at row 200"):
        model.fit(pd.DataFrame(X_with_nan, columns=["a", "b"]))
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    before = dict(vars(model.fit(X)))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X_with_nan[:, :1])
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@pytest.mark.parametrize(("fit_dtype", "predict_dtype"), [("f4", "f8"), ("f8", "f4")])
def test_fit_and_predict_dtypes_may_differ(model, fit_dtype, predict_dtype):
    model.fit(X.astype(fit_dtype))
    assert model.cluster_centers_.dtype == fit_dtype
    assert model.transform(X.astype(predict_dtype)).dtype == predict_dtype
    np.testing.assert_array_equal(model.predict(X.astype(predict_dtype)), model.labels_)


def get_center_methods(model):
    names = ("predict", "transform", "score", "partial_fit")
    return [getattr(model, name) for name in names if hasattr(model, name)]


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_non_finite_cluster_centers_raise(model, value, message):
    model.fit(X).cluster_centers_[2, 1] = value
    for method in get_center_methods(model):
        with pytest.raises(ValueError, match=f"cluster_centers_ contains {message}, at row 2"):
            method(X)


@pytest.mark.parametrize("convert", [pd.DataFrame, np.ndarray.tolist, np.ravel])
def test_cluster_centers_of_invalid_type_raise(model, convert):
    model.cluster_centers_ = convert(model.fit(X).cluster_centers_)
    for method in get_center_methods(model):
        with pytest.raises(TypeError, match="cluster_centers_ must be a 2D NumPy array"):
            method(X)


@pytest.mark.parametrize("dtype", ["i8", "f2", ">f8"])
def test_assigned_cluster_centers_may_have_any_real_dtype(dtype):
    model = fastk.KMeans(4, random_state=0).fit(X)
    model.cluster_centers_ = np.asfortranarray(model.cluster_centers_.astype(dtype))
    squared_distances = oracle.compute_squared_distances(X, model.cluster_centers_.astype(float))
    np.testing.assert_array_equal(model.predict(X), squared_distances.argmin(axis=1))
    assert model.score(X) == pytest.approx(-squared_distances.min(axis=1).sum())


def test_nan_scan_respects_n_threads(model, monkeypatch):
    monkeypatch.setattr(threads, "_OMP_NUM_THREADS", "3")
    with pytest.raises(ValueError, match="NaN"):
        model.set_params(n_threads=1).fit(np.full((1000, 2), np.nan))
    assert threads._state.thread_pool.size == 1
