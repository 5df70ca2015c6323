"""Build the site in build/site, from the README, the manual, the changelog, the examples and the docstrings.

The Markdown pages are written for a repository browser. They are copied to build/site-source, where the reference and
the pictures are added, and Sphinx builds that copy. A warning fails the build. Arguments are passed on to Sphinx.
"""

import ast
import contextlib
import doctest
import inspect
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from unittest import mock

from matplotlib import pyplot
from sphinx.cmd.build import build_main

import fastml

ROOT = Path(__file__).resolve().parents[1]
SOURCE, SITE = ROOT / "build" / "site-source", ROOT / "build" / "site"

SELF_CONTAINED = ("overfitting", "unit_circles")  # the examples that draw, and need no data set
DRAWS = re.compile(r"plot|dendrogram\(")  # code that may make a picture, and so is run
LINK = re.compile(r"(?<!!)\[([^\]]+)\]\(([^)#:]+)(#[^)]*)?\)")
NAME = re.compile(r"\[[^\]]*\]\([^)]*\)|`([\w.]+)`")  # a quoted name, unless it is in a link
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)


def write(page: Path, *parts: str) -> None:
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text("\n\n".join(parts) + "\n", "utf-8")


def pictures(code: str, names: dict[str, object], stem: str) -> list[str]:
    """Run the code, save each figure that it leaves open, and return their paths in the site."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        contextlib.redirect_stdout(io.StringIO()),
        mock.patch.object(sys, "argv", [stem, "picture.png"]),
    ):
        exec(code, names)
    paths = [f"pictures/{stem}-{number}.png" for number in pyplot.get_fignums()]
    for number, path in zip(pyplot.get_fignums(), paths, strict=True):
        pyplot.figure(number).savefig(SOURCE / path, bbox_inches="tight")
    pyplot.close("all")
    return [f"/{path}" for path in paths]


def markdown_images(paths: list[str]) -> str:
    return "".join(f"\n\n![What this code draws]({path})" for path in paths)


def toctree(pages: list[str], *options: str) -> str:
    return "\n".join(["```{toctree}", *options, "", *pages, "```"])


def copy_of(path: Path) -> Path | None:
    """Where a file of the repository lies among the site's sources, if it does."""
    if path == ROOT / "README.md":
        return SOURCE / "index.md"
    if path.parent == ROOT / "examples":
        return SOURCE / "examples" / f"{path.stem}.md"
    if path == ROOT / "LICENSE" or (path.parent in (ROOT, ROOT / "docs") and path.is_file() and path.suffix != ".py"):
        return SOURCE / path.relative_to(ROOT)
    return None


def with_submodules(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for name in module.__all__:
        if inspect.ismodule(member := getattr(module, name)):
            yield from with_submodules(member)


def public_modules() -> list[ModuleType]:
    topics = [fastml, *(import_module(f"fastml.{topic}") for topic in fastml._TOPICS)]
    return [module for topic in topics for module in with_submodules(topic)]


def full_names(text: str) -> dict[str, str]:
    """The public name for each way to write it. A plain word such as `median` needs the text to name its module.

    A peer's module of the same name will do, as `scipy.spatial.distance` does for `cdist`.
    """
    found = {}
    for module in sorted(public_modules(), key=lambda module: module is fastml.distributed):
        found[module.__name__] = module.__name__
        for name in module.__all__:
            path = f"{module.__name__}.{name}"
            for spelling in (path, path.removeprefix("fastml."), name):
                if module.__name__.removeprefix("fastml") in text or not re.fullmatch("[a-z]+", spelling):
                    found.setdefault(spelling, path)
    return found


def copy_page(page: Path, *appended: str) -> None:
    """Copy a page, with the pictures that its code draws. A link to a file that the site lacks becomes its text."""
    text, names = page.read_text("utf-8"), {}
    public = full_names(text)

    def refer(quoted: re.Match[str]) -> str:
        return f"{{py:obj}}`{quoted[1]} <{public[quoted[1]]}>`" if quoted[1] in public else quoted[0]

    def relink(link: re.Match[str]) -> str:
        target = copy_of((page.parent / link[2]).resolve())
        if target is None:
            return link[1]
        return f"[{link[1]}]({Path(os.path.relpath(target, copy_of(page).parent)).as_posix()}{link[3] or ''})"

    def illustrate(block: re.Match[str]) -> str:
        return block[0] + markdown_images(pictures(block[1], names, f"{page.stem}-{block.start()}"))

    pieces = re.split(r"(```.*?```)", text, flags=re.DOTALL)  # prose and code in turn
    pieces[::2] = [NAME.sub(refer, LINK.sub(relink, prose)) for prose in pieces[::2]]
    text = "".join(pieces)
    if any(map(DRAWS.search, CODE.findall(text))):
        text = CODE.sub(illustrate, text)
    write(copy_of(page), text, *appended)


def write_examples() -> None:
    rows, programs = [], sorted((ROOT / "examples").glob("*.py"))
    for program in programs:
        code = program.read_text("utf-8")
        summary = " ".join(ast.get_docstring(ast.parse(code)).split("\n\n")[0].split())
        drawn = pictures(code, {"__name__": "__main__"}, program.stem) if program.stem in SELF_CONTAINED else []
        write(copy_of(program), f"# {program.name}", summary + markdown_images(drawn), f"````python\n{code}````")
        rows.append(f"| [{program.name}]({program.stem}.md) | {summary} |")
    write(
        SOURCE / "examples" / "index.md",
        "# Examples",
        "These are the programs in the `examples` folder. Most read a [real data set](../docs/contributing.md).",
        "\n".join(["| program | what it does |", "| --- | --- |", *rows]),
        toctree([program.stem for program in programs], ":hidden:"),
    )


def write_entry(module: ModuleType, name: str) -> str:
    """Write the page of a class or function. They lie apart, as `DBSCAN` and `dbscan` are one file name on a Mac."""
    member, path = getattr(module, name), f"{module.__name__}.{name}"
    if inspect.isclass(member):
        page, directive = f"classes/{path}", f".. autoclass:: {name}\n   :members:\n   :inherited-members:"
    else:
        page, directive = f"functions/{path}", f".. autofunction:: {name}"
    code = "".join(example.source for example in doctest.DocTestParser().get_examples(inspect.getdoc(member) or ""))
    drawn = pictures(code, {}, page.replace("/", "-")) if DRAWS.search(code) else []
    write(
        SOURCE / "reference" / f"{page}.rst",
        f"{name}\n{'=' * len(name)}",
        f".. currentmodule:: {module.__name__}",
        f"In :mod:`{module.__name__}`.",
        directive,
        *(f".. image:: {picture}\n   :alt: What the example draws" for picture in drawn),
    )
    return page


def write_reference() -> list[str]:
    """Write a page for each module, and one for each name in its `__all__`. Return the modules' pages."""
    modules = public_modules()
    for module in modules:
        title = module.__name__
        names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
        write(
            SOURCE / "reference" / f"{title}.rst",
            f"{title}\n{'=' * len(title)}",
            f".. automodule:: {title}",
            ".. autosummary::\n   :signatures: none",
            "\n".join(f"   {name}" for name in names),
            ".. toctree::\n   :hidden:",
            "\n".join(f"   {write_entry(module, name)}" for name in names),
        )
    return [f"reference/{module.__name__}" for module in modules]


def main() -> int:
    pyplot.switch_backend("Agg")
    for folder in (SOURCE, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "docs", SOURCE / "docs", ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    shutil.copy(ROOT / "LICENSE", SOURCE)
    (SOURCE / "pictures").mkdir()

    readme = (ROOT / "README.md").read_text("utf-8")
    contents = readme[readme.index("\n## Manual") :]  # the table that gives the pages their order
    manual = sorted((ROOT / "docs").glob("*.md"), key=lambda page: contents.find(f"docs/{page.name}") % len(contents))
    for page in [*manual, ROOT / "CHANGELOG.md"]:
        copy_page(page)
    write_examples()
    copy_page(
        ROOT / "README.md",
        toctree(
            [*(f"docs/{page.stem}" for page in manual), "examples/index", "CHANGELOG"], ":hidden:", ":caption: Manual"
        ),
        toctree(write_reference(), ":hidden:", ":caption: Reference"),
    )
    options = ["--fail-on-warning", "--quiet", "--conf-dir", ROOT / "docs", "--doctree-dir", SOURCE / ".doctrees"]
    status = build_main([*map(str, [*options, SOURCE, SITE]), *sys.argv[1:]])
    print(f"Open {SITE / 'index.html'}" if status == 0 else "The site has faults.")
    return status


if __name__ == "__main__":
    sys.exit(main())
