"""The reference holds every public name, each lists its arguments, and their examples run."""

import doctest
import inspect
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest
import torch

import torchopt as to

PAGE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
ENTRIES = re.findall(r"^\.\. auto\w+:: torchopt\.(\S+)(\n +:members:.*)?", PAGE, re.MULTILINE)
ABSTRACT = {"Schedule", "Strategy"}
WITH_EXAMPLES = "anneal sample Energy Rules TSP QUBO Ising MaxCut QAP Continuous MarkovChain"
WITH_EXAMPLES += " BayesOptimizer bayes.TwoStepExpectedImprovement studies.run_study"


def resolve(name):
    module, _, last = name.rpartition(".")
    if module.partition(".")[0] in to.__all__:
        return reduce(getattr, name.split("."), to)
    return getattr(import_module(f"torchopt.{module}") if module else to, last)


def documented():
    """Yield the name and the object of each entry in the reference, and of its listed members."""
    for name, members in ENTRIES:
        yield name, (owner := resolve(name))
        listed = re.findall(r"\w+", members.partition(":members:")[2])
        if members and not listed:
            listed = [key for key, value in vars(owner).items() if is_public_method(key, value)]
        yield from ((f"{name}.{member}", getattr(owner, member)) for member in listed)


def is_public_method(name, value):
    is_method = inspect.isfunction(value) or isinstance(value, classmethod | property)
    return is_method and not name.startswith("_") and bool(value.__doc__)


def undescribed_arguments(value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    text = inspect.getdoc(value) or ""
    described = re.findall(r"^ +\**(\w+)(?: \(.*?\))?:", text, re.MULTILINE)
    arguments = inspect.signature(value).parameters
    return [name for name in arguments if name not in {"self", *described} and name[0] != "_"]


def test_the_reference_holds_every_public_name():
    listed, public = {resolve(name) for name, _ in ENTRIES}, {}
    for name in to.__all__:
        value = getattr(to, name)
        members = getattr(value, "__all__", []) if inspect.ismodule(value) else None
        public |= {name: value} if members is None else {k: getattr(value, k) for k in members}
    assert len(public) > 60
    assert {name for name in public if public[name] not in listed} <= ABSTRACT


def test_every_public_name_describes_each_of_its_arguments():
    values = dict(documented())
    assert [name for name in values if not inspect.getdoc(values[name])] == []
    missing = {name: undescribed_arguments(values[name]) for name in values}
    assert {name: arguments for name, arguments in missing.items() if arguments} == {}


def test_the_main_names_have_an_example():
    assert [name for name in WITH_EXAMPLES.split() if ">>>" not in resolve(name).__doc__] == []


@pytest.mark.parametrize(
    "name", [name for name, value in documented() if ">>>" in (value.__doc__ or "")]
)
def test_an_example_prints_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, scope = dict(documented())[name].__doc__, {"to": to, "torch": torch}
    example = doctest.DocTestParser().get_doctest(text, scope, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0
