"""Every public name describes its parameters and results, and its example runs."""

import doctest
import inspect
import re
from importlib import import_module

import matplotlib
import pytest

import fastml
from fastml._core.docstrings import documented
from fastml._core.estimator import Estimator
from fastml.backend._catalogue import targets

pytestmark = pytest.mark.any_isa


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("fastml")


def names_in(module):
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from names_in(thing)
        elif callable(thing):
            yield thing, f"{module.__name__}.{name}".removeprefix("fastml.")


def members_of(kind):
    """The public methods and properties, without those that scikit-learn's bases add."""
    for name in dir(kind):
        member = None if name.startswith("_") else getattr(kind, name, None)
        member = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if inspect.isfunction(member) and is_ours(member):
            yield name, member


# Each is found once, under however many names it is exported or inherited.
NAMES = dict(
    pair for module in (fastml, *(getattr(fastml, topic) for topic in fastml._TOPICS)) for pair in names_in(module)
)
CLASSES = [thing for thing in NAMES if inspect.isclass(thing)]
MEMBERS = {member: (kind, name) for kind in CLASSES for name, member in members_of(kind) if member not in NAMES}
PROPERTIES = {member for member, (kind, name) in MEMBERS.items() if isinstance(getattr(kind, name), property)}
EVERYTHING = NAMES | {member: f"{NAMES[kind]}.{name}" for member, (kind, name) in MEMBERS.items()}


def each(things):
    return pytest.mark.parametrize("thing", things, ids=lambda thing: EVERYTHING.get(thing, "fastml"))


def text_of(thing):
    return inspect.cleandoc(thing.__doc__ or "")


def sections(thing):
    _, *parts = re.split(r"\n\n([A-Z][\w ]+)\n-{3,}\n", text_of(thing))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(thing, section):
    """The type and the description under each name of a section."""
    found = {}
    for head, description in re.findall(r"^(\S.*)((?:\n+ .*)*)", sections(thing).get(section, ""), re.MULTILINE):
        names, _, kind = head.partition(" : ")
        found |= dict.fromkeys(names.replace("\\", "").split(", "), (kind, description))
    return found


def parameters(thing):
    """The parameters by the names that a docstring gives them."""
    if inspect.isclass(thing) and not (is_ours(thing.__init__) or hasattr(thing, "_fields")):
        return {}
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    listed = inspect.signature(thing).parameters.values()
    return {stars.get(each.kind, "") + each.name: each for each in listed if each.name not in ("self", "cls")}


def faults(thing):
    text = text_of(thing)
    if not text:
        yield "has no docstring"
    if re.search(r"^\{[A-Za-z_][\w., ]*\}", text, re.MULTILINE):
        yield "lacks @documented"
    if path := re.search(r"\b(docs|examples)/\S+", text):
        yield f"points to {path[0]}, which a wheel lacks"
    if thing in PROPERTIES:
        return
    is_warning = inspect.isclass(thing) and issubclass(thing, Warning)
    if thing in NAMES and not is_warning and ">>>" not in sections(thing).get("Examples", ""):
        yield "has no example"
    if not inspect.isclass(thing):
        returns = inspect.signature(thing).return_annotation not in (None, "None")
        if returns and not sections(thing).keys() & {"Returns", "Yields"}:
            yield "does not say what it returns"
    actual = parameters(thing)
    if any(not isinstance(each.annotation, str) and len(str(each)) > 80 for each in actual.values()):
        yield "has a long signature in help(); its file needs `from __future__ import annotations`"
    if inspect.isclass(thing) and not hasattr(thing, "fit") and "Parameters" not in sections(thing):
        if missing := actual.keys() - entries(thing, "Attributes").keys():  # a result, which users only read
            yield f"does not describe {sorted(missing)}"
        return
    described = entries(thing, "Parameters")
    if list(described) != list(actual):
        yield f"describes {list(described)}, but takes {list(actual)}"
        return
    for name, (kind, description) in described.items():
        default = actual[name].default
        stated = re.search(r"default=(.*)", kind)
        if not description:
            yield f"does not say what {name} is"
        if (default is inspect.Parameter.empty) != (stated is None) or (stated and not means(stated[1], default)):
            yield f"gives {name} as {kind!r}, but has {actual[name]}"


def means(text, default):
    """Whether `text` is that default. One that has no literal is given in words."""
    if callable(default):
        return True
    return eval(text, {"inf": float("inf")}) == default


@each(EVERYTHING)
def test_it_is_described(thing):
    found = list(faults(thing))
    assert not found, f"{EVERYTHING[thing]} {'; '.join(found)}"


def test_the_check_can_fail():
    def function(a, b=1) -> int:
        """See docs/page.md.

        Parameters
        ----------
        a : int
        b : int, default=2
            The second.
        """

    assert len(list(faults(function))) == 4


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    yield
    import_module("matplotlib.pyplot").close("all")


@pytest.fixture
def estimators(monkeypatch):
    """The estimators that have been fitted."""
    fitted, commit = [], Estimator._commit

    def record(self, *arguments, **state):
        fitted.append(self)
        return commit(self, *arguments, **state)

    monkeypatch.setattr(Estimator, "_commit", record)
    return fitted


@each([thing for thing in (fastml, *EVERYTHING) if ">>>" in text_of(thing)])
def test_its_example_runs_and_sets_only_what_is_described(thing, scratch, estimators):
    example = doctest.DocTestParser().get_doctest(text_of(thing), {}, thing.__name__, None, 0)
    report = []
    doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not report, "".join(report)
    if inspect.isclass(thing) and issubclass(thing, Estimator):
        fitted = [model for model in estimators if type(model) is thing]
        assert fitted, "The example must fit it."
        found = {name for model in fitted for name in dir(model) if re.fullmatch(r"[a-zA-Z]\w*_", name)}
        assert found - entries(thing, "Attributes").keys() == set()


def test_the_backend_leaves_the_peers_help_as_it_was():
    def help_texts():
        for target in targets():
            thing = getattr(import_module(target.module), target.name)
            for part in (thing, *(getattr(thing, name) for name in target.methods or ())):
                yield part.__doc__, str(inspect.signature(part))

    before = list(help_texts())
    with fastml.backend.enabled():
        assert list(help_texts()) == before


def test_shared_entries_are_filled_in():
    @documented.extended("size : int\n    How big.\n\n    Or how small.\nsize.real : float\n    How long.")
    class Model:
        """A model.

        {size.real, size}, default=1
            More.
        {0, 1}
        """

        def method(self):
            """A method.

            {size}
            """

    big = "\n    How big.\n\n    Or how small."
    assert text_of(Model) == f"A model.\n\nsize : float\n    How long.\nsize : int, default=1{big}\n    More.\n{{0, 1}}"
    assert text_of(Model.method) == f"A method.\n\nsize : int{big}"


def test_python_may_drop_the_docstrings():
    source = "class Model:\n    '{X}'\n    def fit(self, X):\n        '{X}'"
    exec(compile(source, "model.py", "exec", optimize=2), names := {})
    assert documented(names["Model"]).__doc__ is names["Model"].fit.__doc__ is None
