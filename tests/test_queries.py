"""Queries given to `shrink`: some inform the fit, and the others measure the result."""

import json

import numpy as np
import pytest
from reference import assert_same, in_cone, random_docs

import voroprune
from voroprune import InputError
from voroprune.evaluation.query_set import QuerySet
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.queries import split_queries, without_repeats


def parts(queries, goal=None):
    return split_queries(without_repeats(QuerySet(voroprune.read(queries), {})), goal, True)


@pytest.mark.parametrize("is_cone", [False, True])
def test_they_help_queries_that_were_not_given(sample, is_cone):
    docs, queries = in_cone(*sample[:2]) if is_cone else sample[:2]
    log, unseen = queries[:80], queries[80:]
    exact = voroprune.maxsim(unseen, docs)

    def error(**options):
        small = voroprune.shrink(docs, keep=0.1, norms="free", **options)
        return np.std(voroprune.maxsim(unseen, small) - exact, axis=1).mean()

    assert error(queries=log) < error(queries=log[:20]) < error()


def test_the_report_measures_on_queries_that_informed_nothing(sample):
    docs, queries, qrels = sample
    measuring, informing = parts(queries)
    assert (len(measuring.queries), len(informing)) == (40, 120)
    small = voroprune.shrink(docs, keep=0.125, queries=queries, qrels=qrels)
    assert_same(small, voroprune.shrink(docs, keep=0.125, probes=informing))
    expected = voroprune.evaluate(docs, small, measuring.queries, qrels)
    assert small.report.measured.to_dict() == expected.to_dict()
    assert "measured on 40 queries" in str(small.report)
    assert "120 of the queries informed the fit." in small.report.notes


def test_a_repeated_query_is_never_on_both_sides():
    measuring, informing = parts(random_docs([4] * 30) * 3)
    sides = [{query.tobytes() for query in side} for side in (measuring.queries, informing)]
    assert not sides[0] & sides[1]
    assert len(sides[0] | sides[1]) == 30


def test_a_quality_goal_keeps_most_queries_for_its_bound():
    goal = Budget(min_overlap=0.9)
    assert parts(random_docs([4] * 50), goal)[1] is None
    measuring, informing = parts(random_docs([4] * 200), goal)
    assert (len(measuring.queries), len(informing)) == (150, 50)


def test_where_nothing_is_learned_they_all_measure(sample):
    docs, queries, _ = sample
    profile = voroprune.shrink(docs, keep=0.25).profile
    for options in ({"profile": profile}, {"keep": 0.25, "method": "ward"}):
        small = voroprune.shrink(docs, queries=queries, **options)
        assert_same(small, voroprune.shrink(docs, **options))
        assert small.report.measured.overlap == voroprune.evaluate(docs, small, queries).overlap


def test_too_few_to_measure_still_inform(sample):
    report = voroprune.shrink(sample[0][:40], keep=0.25, queries=sample[1][:3]).report
    assert report.measured is None
    assert "3 of the queries informed the fit. Ten or more" in " ".join(report.notes)


@pytest.mark.parametrize(
    "budget", [("--size", "900kB"), ("--max-error", 0.03), ("--max-per-doc", 9)]
)
def test_the_command_takes_them_with_any_budget(command, sample, small_shards, budget):
    voroprune.write(sample[0], "corpus.npz")
    voroprune.write(sample[1][:20], "q.npz")
    status, out, _ = command(
        "shrink", "corpus.npz", "small.npz", *budget, "--queries", "q.npz", "--json"
    )
    assert status == 0
    held = parts(sample[1][:20])[0].queries
    expected = voroprune.evaluate("corpus.npz", "small.npz", held).overlap.value
    assert json.loads(out)["measured"]["overlap"]["value"] == pytest.approx(expected)


@pytest.mark.parametrize("count", [3, 30])
def test_queries_of_another_model_are_refused(sample, count):
    with pytest.raises(InputError, match="one model"):
        voroprune.shrink(sample[0][:20], keep=0.5, queries=random_docs([4] * count))
