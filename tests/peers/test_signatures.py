"""The table of signatures and attributes in docs/scikit-learn.md lists every difference."""

import inspect
import re
from pathlib import Path

import oracle
import pandas as pd
import pytest
import scipy.cluster.vq
import sklearn.cluster
import sklearn.metrics

import fastk

DOC_PATH = Path(__file__).parents[2] / "docs" / "scikit-learn.md"
PAIRS = {
    name: (getattr(module, name), getattr(peer, name))
    for module, peer in [
        (fastk, sklearn.cluster),
        (fastk, sklearn.metrics),
        (fastk.vq, scipy.cluster.vq),
    ]
    for name in module.__all__
    if name in peer.__all__ and name != "ClusterError"
}
ESTIMATORS = [name for name, (fastk_api, _) in PAIRS.items() if inspect.isclass(fastk_api)]
FRAME = pd.DataFrame(oracle.make_four_blobs()[0], columns=["a", "b"])


def read_documented_differences(name):
    """Return the added names, missing names and changed defaults documented for `name`."""
    section = DOC_PATH.read_text(encoding="utf-8").split("### Signatures and attributes")[1]
    for row in re.findall(r"^\|(.*)\|$", section.split("\n#")[0], re.MULTILINE):
        names, *columns = (set(re.findall(r"`(.*?)`", cell)) for cell in row.split("|"))
        if name in names:
            return columns
    return [set(), set(), set()]


def get_parameters(function):
    """Return the parameters without their annotations, by name; `**kwds` keeps its asterisks."""
    parameters = inspect.signature(function).parameters.values()
    unannotated = (parameter.replace(annotation=parameter.empty) for parameter in parameters)
    return {str(parameter).partition("=")[0]: parameter for parameter in unannotated}


def get_public_names(target):
    """Return the parameter names of `target` and, for an estimator, its fitted public names."""
    attributes = dir(target(4, random_state=0).fit(FRAME)) if inspect.isclass(target) else []
    return get_parameters(target).keys() | {name for name in attributes if name[0] != "_"}


@pytest.mark.parametrize("name", PAIRS)
def test_names_and_defaults_differ_only_as_documented(name):
    fastk_names, peer_names = map(get_public_names, PAIRS[name])
    fastk_api, peer_api = map(get_parameters, PAIRS[name])
    changed_defaults = {
        str(fastk_api[key]).replace("'", '"')
        for key in fastk_api.keys() & peer_api.keys()
        if fastk_api[key].default != peer_api[key].default
    }
    added, missing, defaults = read_documented_differences(name)
    assert fastk_names - peer_names == added
    assert peer_names - fastk_names == missing
    assert changed_defaults == defaults


@pytest.mark.parametrize("name", PAIRS)
def test_shared_parameters_have_same_order_and_kind(name):
    fastk_api, peer_api = map(get_parameters, PAIRS[name])

    def list_shared_or_positional(parameters):
        return [
            (key, parameter.kind)
            for key, parameter in parameters.items()
            if (key in fastk_api and key in peer_api) or parameter.kind < parameter.KEYWORD_ONLY
        ]

    assert list_shared_or_positional(fastk_api) == list_shared_or_positional(peer_api)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_methods_have_same_signatures_and_attributes_same_types(name):
    fastk_api, peer_api = (estimator(4, random_state=0).fit(FRAME) for estimator in PAIRS[name])
    for key, expected in inspect.getmembers(peer_api):
        if key.startswith("_"):
            continue
        actual = getattr(fastk_api, key)
        if callable(expected):
            assert [*get_parameters(actual).values()] == [*get_parameters(expected).values()], key
        else:
            assert type(actual) is type(expected), key
            assert getattr(actual, "dtype", None) == getattr(expected, "dtype", None), key


def test_vq_module_differs_only_as_documented():
    fastk_names, peer_names = set(fastk.vq.__all__), set(scipy.cluster.vq.__all__)
    assert read_documented_differences("fastk.vq") == [
        fastk_names - peer_names,
        peer_names - fastk_names,
        set(),
    ]
