"""Build the documentation site. Needs fastk with its `docs` extra; any warning is an error.

Usage: python docs/site/build.py [OUTPUT_DIRECTORY], by default build/site.

The Markdown stays free of Sphinx markup, so that it reads well on GitHub. This copies it to a
temporary source tree, and generates the navigation, the API pages and the example pages there.
"""

import ast
import contextlib
import dataclasses
import inspect
import io
import re
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import matplotlib
from sphinx.cmd.build import build_main

import fastk

SITE_DIRECTORY = Path(__file__).resolve().parent
ROOT = SITE_DIRECTORY.parents[1]
DEVELOPMENT_PAGES = ["docs/architecture.md", "CONTRIBUTING.md", "CHANGELOG.md"]
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
REFERENCE_ENTRY = re.compile(r"(?<=^\| )`(\w+)[^`]*`", re.MULTILINE)


def write_page(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def format_toctree(caption, pages):
    entries = "\n".join(pages)
    return f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def convert_links(page, source_directory):
    """Return the text of `page` with the site's link targets, and copy the files that it uses."""

    def convert_target(match):
        path = (page.parent / match[0]).resolve()
        if path == ROOT / "README.md":
            return "/index.md"
        relative_path = path.relative_to(ROOT)
        if path.match("examples/*.py") or path.name == "LICENSE":
            relative_path = relative_path.with_suffix(".md")
        elif path.suffix != ".md":
            (source_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, source_directory / relative_path)
        return f"/{relative_path.as_posix()}"

    return RELATIVE_LINK.sub(convert_target, page.read_text(encoding="utf-8"))


def link_reference_entry(match):
    """Link a name in the first column of docs/reference.md to its API page, if it has one."""
    is_documented = match[1] in fastk.__all__ and match[1] != "__version__"
    return f"[{match[0]}](/api/fastk.{match[1]}.rst)" if is_documented else match[0]


def write_manual(source_directory):
    """Copy every Markdown page, and return the manual's: in the README's order, then the rest."""
    pages = []
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]):
        if (page := path.relative_to(ROOT).as_posix()) != "README.md":
            text = convert_links(path, source_directory)
            if page == "docs/reference.md":
                text = REFERENCE_ENTRY.sub(link_reference_entry, text)
            write_page(source_directory / page, text)
            pages.append(page)
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    listed_pages = re.findall(r"^\| \[.*?\]\((\S+\.md)\)", readme, re.MULTILINE)
    return [page for page in dict.fromkeys(listed_pages + pages) if page not in DEVELOPMENT_PAGES]


def write_api_pages(source_directory, module, title):
    """Write a page for `module`, and one for each name in its `__all__`."""
    names = sorted(module.__all__, key=str.lower)
    for name in names:
        value, qualified_name = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            write_api_pages(source_directory, value, name)
            continue
        if dataclasses.is_dataclass(value):  # a result, which users don't construct
            directive = f".. autoclass:: {qualified_name}()"
        elif inspect.isclass(value):
            directive = f".. autoclass:: {qualified_name}"
        elif callable(value):
            directive = f".. autofunction:: {qualified_name}"
        else:
            directive = f".. py:data:: {qualified_name}\n   :value: {value!r}"
        heading = name.replace("_", r"\_")
        text = f"{heading}\n{'=' * len(heading)}\n\n{directive}\n"
        write_page(source_directory / "api" / f"{qualified_name}.rst", text)
    entries = "".join(f"   {name}\n" for name in names if not name.startswith("_"))
    pages = "".join(f"   {module.__name__}.{name}\n" for name in names)
    sections = [
        f"{title}\n{'=' * len(title)}",
        f".. py:module:: {module.__name__}",
        module.__doc__,
        f".. autosummary::\n   :signatures: none\n\n{entries}",
        f".. toctree::\n   :hidden:\n\n{pages}",
    ]
    write_page(source_directory / "api" / f"{module.__name__}.rst", "\n\n".join(sections))


def write_example_page(source_directory, script):
    """Run `script`, except for a `__main__` block, and show its pictures, output and code."""
    page = source_directory / "examples" / f"{script.stem}.md"
    working_directory = page.with_suffix("")
    working_directory.mkdir(parents=True)
    with (
        contextlib.chdir(working_directory),
        contextlib.redirect_stdout(io.StringIO()) as output,
        mock.patch.object(sys, "argv", [str(script), f"{script.stem}.png"]),
    ):
        runpy.run_path(str(script))
    code = script.read_text(encoding="utf-8")
    module = ast.parse(code)
    parts = [f"# {script.stem.replace('_', ' ').capitalize()}", ast.get_docstring(module)]
    for picture in sorted(working_directory.glob("*.png")):
        parts.append(f"![The picture that {script.name} writes]({script.stem}/{picture.name})")
    if output.getvalue():
        parts += ["## Output", f"```text\n{output.getvalue()}```"]
    body = "\n".join(code.splitlines()[module.body[0].end_lineno :]).strip()
    parts += ["## Code", f"`examples/{script.name}`", f"```python\n{body}\n```"]
    write_page(page, "\n\n".join(parts) + "\n")
    return f"examples/{page.name}"


def write_sources(source_directory):
    manual_pages = write_manual(source_directory)
    write_api_pages(source_directory, fastk, "Classes and functions")
    scripts = sorted(ROOT.glob("examples/*.py"))
    example_pages = [write_example_page(source_directory, script) for script in scripts]
    license_text = (ROOT / "LICENSE").read_text(encoding="utf-8")
    write_page(source_directory / "LICENSE.md", f"# Licence\n\n```text\n{license_text}```\n")
    write_page(
        source_directory / "index.md",
        convert_links(ROOT / "README.md", source_directory)
        + format_toctree("Manual", manual_pages)
        + format_toctree("Examples", example_pages)
        + format_toctree("API", ["api/fastk"])
        + format_toctree("Development", [*DEVELOPMENT_PAGES, "LICENSE.md"]),
    )


def build_site(output_directory):
    """Return Sphinx's exit status."""
    matplotlib.use("agg")
    with tempfile.TemporaryDirectory() as directory:
        source_directory = Path(directory) / "source"
        write_sources(source_directory)
        options = ["--quiet", "--fail-on-warning", "--conf-dir", SITE_DIRECTORY]
        options += ["--doctree-dir", Path(directory) / "doctrees"]
        return build_main([*map(str, [*options, source_directory, output_directory])])


if __name__ == "__main__":
    sys.exit(build_site(sys.argv[1] if sys.argv[1:] else ROOT / "build" / "site"))
