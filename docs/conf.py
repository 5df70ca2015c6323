"""Sphinx's settings. `make_site.py` writes the pages that it reads."""

import re

import fastml

project = "fastml"
release = fastml.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

smartquotes = False  # quoted words are mostly Python's strings
myst_heading_anchors = 3  # named as a repository browser names them

default_role = "py:obj"  # `name` in a docstring is code, and a link if the name is public
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_member_order = "groupwise"
autosummary_generate = False
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"fastml {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False


def skip_foreign(app, what, name, member, skip, options):
    """Leave out what a class inherits from scikit-learn or from a built-in type, and the fields of a result."""
    function = getattr(member, "fget", member)
    return skip or not (getattr(function, "__module__", None) or "").startswith("fastml")


def keep_plain(app, what, name, member, options, lines):
    """Docstrings are written for `help`, so |x| and coef_ are text, and not reStructuredText's references."""
    paragraphs = "\n".join(lines).split("\n\n")
    for i, text in enumerate(paragraphs):
        if not (text.lstrip().startswith(">>>") or (i and paragraphs[i - 1].endswith("::"))):
            paragraphs[i] = re.sub(r"(`+[^`]*`+|\\.)|(\||(?<=\w)_\b)", lambda found: found[1] or f"\\{found[2]}", text)
    lines[:] = "\n\n".join(paragraphs).split("\n")


def setup(app):
    app.connect("autodoc-process-docstring", keep_plain, priority=900)  # after numpydoc
    app.connect("autodoc-skip-member", skip_foreign)
