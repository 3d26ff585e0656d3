"""What `help()` and an editor show."""

import doctest
import inspect
import typing

import pytest

import voroprune

FUNCTIONS = [name for name in voroprune.__all__ if inspect.isfunction(getattr(voroprune, name))]


@pytest.mark.parametrize("name", voroprune.__all__)
def test_every_name_has_a_summary_and_its_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(voroprune, name)
    summary = inspect.getdoc(public).split("\n\n")[0]
    assert summary[0].isupper() and summary.endswith(".")
    runner, examples = doctest.DocTestRunner(), 0
    for test in doctest.DocTestFinder().find(public, extraglobs={"voroprune": voroprune}):
        examples += len(test.examples)
        assert not runner.run(test).failed
    assert examples or name not in FUNCTIONS


def test_shrink_describes_every_parameter_and_results_can_be_named():
    for parameter in inspect.signature(voroprune.shrink).parameters:
        assert f":param {parameter}:" in voroprune.shrink.__doc__
    exported = {getattr(voroprune, name) for name in voroprune.__all__}
    for name in set(FUNCTIONS) - {"maxsim"}:  # which gives an array or a tensor
        result = inspect.get_annotations(function := getattr(voroprune, name))["return"]
        result = eval(result, function.__globals__) if isinstance(result, str) else result
        assert result is None or set(typing.get_args(result) or [result]) <= exported, name
