"""The docs' snippets and the docstrings' examples run, and every public name is documented."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import matplotlib
import pytest

import fastk

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PUBLIC_CALLABLES = [
    getattr(fastk, name) for name in fastk.__all__ if callable(getattr(fastk, name))
]
PUBLIC_CALLABLES += [fastk.vq.vq, fastk.vq.kmeans, fastk.vq.kmeans2, fastk.vq.whiten]
MODULES = [
    importlib.import_module(module.name)
    for module in pkgutil.walk_packages(fastk.__path__, "fastk.")
]
EXAMPLES = [
    test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples
]

matplotlib.use("agg")


def read_snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_snippets(page)], ids=lambda p: p.name
)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        exec(compile("\n".join(read_snippets(page)), str(page), "exec"), {"__name__": "__main__"})
    finally:
        fastk.unpatch_sklearn()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_doctests_pass(example):
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("function", PUBLIC_CALLABLES, ids=lambda function: function.__name__)
def test_public_docstring_has_every_parameter_and_example(function):
    assert ">>>" in function.__doc__
    for argument in inspect.signature(function).parameters:
        if not argument.startswith("_"):
            assert re.search(rf"\b{argument}\b", function.__doc__), argument


def test_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in fastk.__all__ if f"| `{name}" not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
