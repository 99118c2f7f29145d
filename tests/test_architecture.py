"""The dependencies between source files follow docs/architecture.md."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "fastk"
# A module may import from its own layer and from the earlier ones.
LAYERS = [
    *("_cpu", "_core", "_runtime", "_data", "_primitives", "_plotting", "_metrics", "_kmeans"),
    *("_univariate", "_canopy", "estimators", "_batch"),
    *("_inspection", "_selection", "_patching", "vq", "__init__"),
]
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts): path
    for path in sorted([*SOURCE.rglob("*.py"), *SOURCE.glob("*.pyi")])
}
INCLUDES = re.findall(r'^include "_kernels/(.*)\.pxi"', (SOURCE / "_core.pyx").read_text(), re.M)


def list_imports(module):
    """Return the fastk modules that `module` imports, at any nesting level."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                is_module = submodule.removeprefix("fastk.") in MODULES
                names.add(submodule if is_module else node.module)
    own = [name.partition(".") for name in names]
    return {path or "__init__" for package, _, path in own if package == "fastk"}


def get_layer(module):
    return LAYERS.index(module.partition(".")[0])


def read_include(include):
    return (SOURCE / "_kernels" / f"{include}.pxi").read_text(encoding="utf-8")


def strip_prose(source):
    return re.sub(r'""".*?"""|"[^"\n]*"|#[^\n]*', "", source, flags=re.S)


def list_definitions(include):
    """Return the module-level names that an include defines."""
    code, names = strip_prose(read_include(include)), set()
    names.update(re.findall(r"^c(?:type)?def (?:class|struct|enum|fused) (\w+)", code, re.M))
    names.update(re.findall(r"^(?:cdef|def) (?!class )[^=(\n]*?(\w+)(?:\(| =|\[)", code, re.M))
    names.update(re.findall(r"^ctypedef .*?\(\*(\w+)\)", code, re.M))
    for block in re.findall(r"^cp?def (?:enum|extern).*:\s*\n((?: .*\n|\n)*)", code, re.M):
        names.update(re.findall(r"(\w+) *\(", block), re.findall(r"\b[A-Z][A-Z0-9_]+\b", block))
        names.update(re.findall(r"ctypedef .* (\w+)", block))
    return names


def list_dependencies(include):
    """Return the other includes whose module-level names `include` uses."""
    definers = {name: other for other in reversed(INCLUDES) for name in list_definitions(other)}
    names = re.findall(r"(?<![.\w])\w+", strip_prose(read_include(include)))
    return {definers[name] for name in names if name in definers} - {include}


@pytest.mark.parametrize("module", MODULES)
def test_module_imports_only_lower_layers(module):
    assert [name for name in list_imports(module) if get_layer(name) > get_layer(module)] == []


def test_import_graph_is_acyclic():
    graph = {module: list_imports(module) for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_core_includes_every_kernel_file_once():
    paths = (SOURCE / "_kernels").rglob("*.pxi")
    expected = [path.relative_to(SOURCE / "_kernels").with_suffix("").as_posix() for path in paths]
    assert sorted(INCLUDES) == sorted(expected)


@pytest.mark.parametrize("include", INCLUDES)
def test_include_declares_its_dependencies_and_follows_them(include):
    declaration = re.search(r"^# Uses:(.*(?:\n#   .*)*)", read_include(include), re.M)
    dependencies = list_dependencies(include)
    assert set(re.findall(r"\w+/\w+", declaration[1] if declaration else "")) == dependencies
    assert dependencies <= set(INCLUDES[: INCLUDES.index(include)])
