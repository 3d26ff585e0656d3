"""Methods that are written outside the package."""

import json
import sys
from typing import ClassVar

import numpy as np
import pytest
from reference import assert_same, random_docs

import voroprune
from voroprune import InputError, Plan, Reduction

MODULE = """
import voroprune

class Late(voroprune.Scorer):
    def worth(self, document):
        return range(len(document))
"""


class Along(voroprune.Scorer):
    options: ClassVar = {"coordinate": 0}

    def worth(self, document):
        return document[:, self.settings.options["coordinate"]]


class Runs(voroprune.Method):
    """Averages runs of neighbours, less the mean that it has learned of the corpus."""

    merges = True

    @classmethod
    def learn(cls, settings, corpus, workers):
        return {"mean": corpus.sample.values.mean(axis=0)}

    def rank(self, document):
        size = len(document)
        costs = np.append(1 / np.arange(size, 1, -1), np.inf)
        return Plan(np.arange(size), costs, np.arange(size))

    def reduce(self, document, plan, count):
        members = np.arange(len(document)) * count // len(document)
        means = np.array([document[members == cell].mean(axis=0) for cell in range(count)])
        return Reduction(
            np.unique(members, return_index=True)[1], means - self.learned["mean"], members
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("keep", [0.2, 0.5, 0.9])
def test_the_lowest_worth_in_the_corpus_goes_first_whatever_its_sign(keep, dtype):
    docs = random_docs([30, 20, 50], dtype=dtype)
    small = voroprune.shrink(docs, keep=keep, method=Along, coordinate=3)
    best = np.sort(np.vstack(docs)[:, 3])[-round(100 * keep) :]
    assert np.array_equal(np.sort(small.vectors[:, 3]), best)


def test_a_full_method_learns_merges_and_repeats_through_its_profile(tmp_path):
    docs = random_docs([8, 8])
    small = voroprune.shrink(docs, tmp_path / "small", keep=0.25, method=Runs)
    expected = docs[1].reshape(2, 4, -1).mean(axis=1) - np.vstack(docs).mean(axis=0)
    np.testing.assert_allclose(small[1], expected, atol=1e-6)
    assert_same(voroprune.shrink(docs, profile=small.profile), small)
    assert_same(voroprune.shrink(docs, profile=tmp_path / "small", method=Runs), small)
    with pytest.raises(InputError, match="another method"):
        voroprune.shrink(docs, profile=tmp_path / "small", method=Along)


def test_the_command_imports_a_method_only_when_it_is_named(command, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    voroprune.write(random_docs([8, 8]), "docs.npz")
    named = ("--method", "mine:Late")
    printed = command("shrink", "docs.npz", "small.npz", "--keep", "0.25", *named)[1]
    assert "voroprune shrink --method mine:Late MORE_DOCUMENTS" in printed
    assert voroprune.read("small.npz").positions[0].tolist() == [6, 7]
    del sys.modules["mine"]
    status, _, err = command("shrink", "docs.npz", "later.npz", "--profile", "small.npz")
    assert (status, "name it with --method" in err) == (2, True)
    assert json.loads(command("info", "small.npz", "--json")[1])["shrunk_documents"] == 2
    assert "mine" not in sys.modules
    assert command("shrink", "docs.npz", "later.npz", "--profile", "small.npz", *named)[0] == 0
    assert_same(voroprune.read("later.npz"), voroprune.read("small.npz"))
    del sys.modules["mine"]


def test_curves_and_the_page_show_it_beside_the_others(sample, tmp_path):
    docs, queries, name = sample[0][:30], sample[1][:10], f"{__name__}:Along"
    points = voroprune.curve(docs, queries, keep=0.3, method=[Along, "ward"], coordinate=1).points
    small = voroprune.shrink(docs, keep=0.3, method=Along, coordinate=1)
    assert points[0].method == name
    assert points[0].overlap == voroprune.evaluate(docs, small, queries).overlap
    page = voroprune.report(docs, tmp_path / "page.html", queries, method=Along)
    assert name in {point.method for point in page.curve.points}
    assert f"<i>▼</i> {name}" in page.path.read_text("utf-8")


@pytest.mark.parametrize(
    ("worth", "message"),
    [
        (lambda _, rows: rows, "must return a number for each"),
        (lambda _, rows: rows[:, 0] * np.nan, "no NaN"),
        (lambda _, rows: rows.sort(axis=0), "read-only"),
    ],
)
def test_a_faulty_scorer_is_named_and_changes_no_document(worth, message):
    docs = voroprune.read(random_docs([5]))
    with pytest.raises(ValueError, match=message):
        voroprune.shrink(docs, keep=0.5, method=type("Bad", (voroprune.Scorer,), {"worth": worth}))
    assert_same(docs, random_docs([5]))


ROWS, COSTS = np.arange(4), np.array([1, 2, 3, np.inf])


@pytest.mark.parametrize(
    ("step", "result", "message"),
    [
        ("learn", None, "a dict of NumPy arrays"),
        ("learn", {"mean": [0.0]}, "a dict of NumPy arrays"),
        ("rank", None, "a Plan, not NoneType"),
        ("rank", Plan(ROWS[1:], COSTS[1:], ROWS), "an order that has each"),
        ("rank", Plan(ROWS // 2, COSTS, ROWS), "an order that has each"),
        ("rank", Plan(ROWS, COSTS[1:], ROWS), "a cost for each"),
        ("rank", Plan(ROWS, COSTS[::-1], ROWS), "costs in sorted order"),
        ("rank", Plan(ROWS, COSTS), "heirs"),
        ("reduce", np.ones((2, 4)), "a Reduction, not ndarray"),
        ("reduce", Reduction([0, 1]), "a Reduction of NumPy arrays"),
        ("reduce", Reduction(ROWS[:3]), "2 distinct row indices"),
        ("reduce", Reduction(ROWS[:2]), "vectors"),
        ("reduce", Reduction(ROWS[:2], np.full((2, 4), np.nan), ROWS // 2), "vectors"),
        ("reduce", Reduction(ROWS[:2], np.ones((2, 4)), ROWS), "members"),
    ],
)
def test_a_faulty_result_of_a_method_is_refused_with_the_rule(step, result, message):
    faulty = type("Bad", (Runs,), {step: staticmethod(lambda *_: result)})
    with pytest.raises(InputError, match=f"Bad': {step} must return {message}"):
        voroprune.shrink([np.eye(4)], keep=0.5, method=faulty)


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ({}, {"protect": 1}, "which are protected"),
        ({"merges": False}, {}, "unless the class sets merges"),
        ({"needs": ("weights",)}, {}, "needs 'weights'"),
    ],
)
def test_a_method_that_does_not_suit_the_run_is_refused(members, options, message):
    with pytest.raises(InputError, match=message):
        voroprune.shrink([np.eye(4)], keep=0.5, method=type("Bad", (Runs,), members), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nowhere:Late"}, "cannot be imported"),
        ({"method": "json:loads"}, "subclass of voroprune.Scorer"),
        ({"method": Along, "coordinates": 1}, "coordinates does not apply"),
    ],
)
def test_what_is_no_method_or_option_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        voroprune.shrink(random_docs([5]), keep=0.5, **options)
