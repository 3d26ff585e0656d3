"""Curves, budgets chosen by quality, the tail of the error, and the survival analysis."""

import csv
import io
import json

import numpy as np
import pytest
from reference import assert_same, in_cone, random_docs, unit
from scipy import stats

import voroprune
from voroprune import InputError
from voroprune.evaluation.intervals import lower_bound
from voroprune.pipeline.searches.quality import smallest_share


def own_errors(docs, small, count=20_000):
    probes = unit(np.random.default_rng(5).normal(size=(count, 128))).astype("f4")
    best = [
        np.array([(probes @ doc.T.astype("f4")).max(1) for doc in side]) for side in (docs, small)
    ]
    return np.abs(best[0] - best[1])


def test_a_curve_is_what_shrink_and_evaluate_give(sample):
    shares = [0.5, 0.25, 0.1]
    curve = voroprune.curve(*sample, keep=shares, method=["ward", "voronoi"])
    for point in curve.points:
        small = voroprune.shrink(sample[0], keep=point.keep, method=point.method)
        result = voroprune.evaluate(sample[0], small, *sample[1:])
        assert (point.bytes, point.mean_error) == (
            small.report.bytes_after,
            small.report.mean_error,
        )
        assert point.overlap == pytest.approx(result.overlap, abs=1e-3)
        assert point.retained == pytest.approx(result.measures["nDCG@10"].retained, abs=1e-3)
    line = stats.linregress(*np.transpose([(p.mean_error, p.ndcg) for p in curve.points[3:]]))
    assert curve.fits["voronoi"] == pytest.approx((line.slope, line.intercept, line.rvalue**2))
    assert curve.to_arrow().column("keep").to_pylist() == shares * 2
    assert curve._repr_html_().count("<tr>") > 6


def test_the_curve_command_gives_text_json_and_csv(sample, command):
    voroprune.write(sample[0][:40], "docs.npz")
    arguments = (
        "curve",
        "docs.npz",
        "--keep",
        "50%",
        "0.1",
        "--method",
        "ward",
        "first-k",
        "--norms",
        "unit",
    )
    assert "pseudo-queries" in command(*arguments)[1]
    rows = list(csv.DictReader(io.StringIO(command(*arguments, "--csv")[1])))
    points = json.loads(command(*arguments, "--json")[1])["points"]
    assert [float(row["overlap"]) for row in rows] == [point["overlap"] for point in points]
    assert [row["method"] for row in rows] == ["ward", "ward", "first-k", "first-k"]


@pytest.mark.parametrize(("option", "target"), [("min_overlap", 0.85), ("min_ndcg", 0.85)])
def test_a_quality_budget_is_met_and_is_not_wasteful(sample, method, option, target):
    docs, queries, qrels = sample

    def quality(small):
        result = voroprune.evaluate(docs, small, queries, qrels)
        return result.overlap if option == "min_overlap" else result.measures["nDCG@10"].retained

    small = voroprune.shrink(docs, queries=queries, qrels=qrels, method=method, **{option: target})
    assert small.report.budget_met
    assert quality(small).low >= target
    assert quality(voroprune.shrink(docs, keep=small.report.kept / 2.5, method=method)).low < target
    assert_same(voroprune.shrink(docs, profile=small.profile), small)


def test_the_bound_holds_on_unseen_queries_even_when_losses_are_rare(rng):
    """A query's nDCG is 1 until the share falls below its own breaking point."""
    met = []
    for _ in range(200):
        seen, unseen = np.exp(rng.normal(-4, 1.2, (2, 150)))
        share = smallest_share(
            lambda s, q=seen: lower_bound(1.0 * (q < s), np.ones(150), 0.5), 0.95, -4.7, 0.01
        )
        met.append((np.mean(unseen < share) >= 0.95, share))
    assert np.mean(met, axis=0)[0] >= 0.9
    assert np.median(met, axis=0)[1] < 3 * np.exp(-4 + 1.2 * 1.645)


def test_quality_budgets_say_what_they_lack(sample):
    docs, queries, qrels = sample
    mostly_zero = {query: {query: int(i < 9)} for i, query in enumerate(qrels)}
    with pytest.raises(InputError, match="under 12 documents"):
        voroprune.shrink(docs[:10], min_overlap=0.9, queries=queries)
    for options, message in (
        ({"min_overlap": 0.9}, "give some"),
        (
            {"min_overlap": 0.9, "queries": queries[:5]},
            "5 different queries are too few.*at least 20",
        ),
        ({"min_overlap": 0.9, "queries": [queries[0]] * 40}, "1 different queries"),
        (
            {"min_ndcg": 0.99, "queries": queries, "qrels": qrels},
            "160 judged queries.*at least 263",
        ),
        ({"min_ndcg": 0.9, "queries": queries}, "give qrels"),
        ({"min_ndcg": 0.9, "queries": queries, "qrels": mostly_zero}, "queries that find a relev"),
        ({"keep": 0.5, "qrels": qrels}, "go with queries"),
        ({"keep": 0.5, "min_overlap": 0.9}, "two budgets"),
    ):
        with pytest.raises(InputError, match=message):
            voroprune.shrink(docs, **options)
    capped = voroprune.shrink(docs, min_overlap=0.9, queries=queries, max_per_doc=3, method="ward")
    assert not capped.report.budget_met


def test_the_estimate_without_queries_is_near_the_real_overlap(sample, method):
    reports = []
    for keep, tolerance in {0.75: 0.025, 0.5: 0.06, 0.25: 0.11}.items():
        small = voroprune.shrink(sample[0], keep=keep, method=method)
        estimate = small.report.estimated_overlap
        real = voroprune.evaluate(sample[0], small, sample[1]).overlap.value
        assert estimate.low < real < estimate.high
        assert abs(estimate.value - real) < tolerance
        assert abs(estimate.value - real) < 0.08 or not small.report.can_tell
        reports.append(small.report)
    # A range that is wide enough holds any answer, so these must also tell budgets apart.
    light, half, harsh = (report.estimated_overlap for report in reports)
    assert light.low > harsh.high
    assert light.high - light.low < 0.2
    assert light.value > half.value > harsh.value
    assert reports[0].can_tell and reports[1].can_tell
    assert voroprune.shrink(sample[0], keep=1).report.estimated_overlap == (1, 1, 1)
    assert voroprune.shrink(random_docs([9] * 5), keep=0.5).report.estimated_overlap is None


def test_in_a_narrow_cone_the_estimate_says_when_it_cannot_tell(sample):
    docs, _ = in_cone(*sample[:2])
    light, harsh = (voroprune.shrink(docs, keep=keep).report for keep in (0.9, 0.125))
    assert light.can_tell
    assert "estimated without queries" in str(light)
    assert not harsh.to_dict()["can_tell"]
    assert "cannot tell" in str(harsh)
    assert "cannot tell" in str(voroprune.curve(docs, keep=[0.125], method="ward"))


def test_the_report_gives_the_tail_of_the_error(sample):
    docs = sample[0][:60]
    small = voroprune.shrink(docs, keep=0.2, method="voronoi")
    errors, report = own_errors(docs, small), small.report
    assert report.error_by_document.max == pytest.approx(errors.mean(1).max(), rel=0.05)
    assert report.error_by_probe.p99 == pytest.approx(np.quantile(errors, 0.99), rel=0.05)
    worst = docs.ids[np.argsort(-errors.mean(1))].tolist()
    assert set(list(report.hurt_most)[:3]) <= set(worst[:6])


def test_no_document_exceeds_its_cap(sample, method):
    docs = sample[0][:60]
    norms = "unit" if method == "refit" else None  # which is what a bound on errors implies
    free = voroprune.shrink(docs, keep=0.4, method=method, norms=norms)
    cap = float(np.quantile(own_errors(docs, free, 4000).mean(1), 0.8))
    small = voroprune.shrink(docs, keep=0.4, max_doc_error=cap, method=method)
    assert own_errors(docs, small).mean(1).max() <= cap
    assert small.report.kept == pytest.approx(0.4, abs=0.02)
    assert_same(voroprune.shrink(docs[:9], profile=small.profile), small[:9])
    alone = voroprune.shrink(docs, max_doc_error=cap, method=method)
    assert 0.6 * cap < np.median(own_errors(docs, alone, 4000).mean(1)) <= cap
    assert not voroprune.shrink(docs, keep=0.1, max_doc_error=cap, method=method).report.budget_met


def test_the_analysis_counts_what_shrink_keeps(sample):
    docs = sample[0]
    analysis, small = voroprune.analyse(docs), voroprune.shrink(docs, keep=0.5, method="voronoi")
    specials = [
        np.isin(side.token_data["token_ids"], [2, 101, 102]).sum() for side in (docs, small)
    ]
    assert analysis.by_kind[0] == ("special", specials[0], specials[1] / specials[0])
    assert analysis.by_idf[0].survival < analysis.by_idf[-1].survival
    assert sum(group.tokens for group in analysis.by_position) == len(docs.vectors)
    agreement = {row.method: row for row in analysis.agreement}
    late_first = [
        stats.spearmanr(np.argsort(order), -np.arange(len(order)))[0]
        for order in voroprune.rank(docs).order
    ]
    assert agreement["first-k"].correlation == pytest.approx(np.mean(late_first))
    assert agreement["random"].shared == pytest.approx(0.5, abs=0.03)
    assert "attention, norm" in str(analysis)
