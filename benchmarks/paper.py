"""The paper's experiments on your own collections, each claim beside what is measured.

python benchmarks/paper.py FOLDER[:LENGTH]... [--publish]

A folder is in BEIR layout. Its texts are cut at LENGTH tokens and encoded once, which needs the
extra `bench`. Finished experiments are kept in the cache too; --fresh runs them again.
"""

import argparse
import json
import time
from functools import partial

import numpy as np
from common import Dataset, digest, machine, publish, seconds
from paper_page import BASELINES, EVERY_SHARE, SHARES, sections

import voroprune
from voroprune.encoding.encoder import Encoder
from voroprune.evaluation.intervals import lower_bound, queries_needed
from voroprune.io.texts import read_texts, text_file
from voroprune.methods.base import Settings
from voroprune.methods.baselines.dominance import is_dominated, principal
from voroprune.pipeline.budget import Budget, Removals
from voroprune.pipeline.searches.quality import GOALS, smallest_share
from voroprune.pipeline.settings import settings_for
from voroprune.studies.curves import Curve, point_of
from voroprune.studies.sweep import Study, studied

ABLATIONS = {
    "voronoi-static": (settings_for("voronoi-static", {}), False),
    "step size 4": (settings_for("voronoi", {"step_size": 4}), False),
    "step size 16": (settings_for("voronoi", {"step_size": 16}), False),
    "per document": (settings_for("voronoi", {}), True),
    "1,000 probes": (settings_for("voronoi", {"probes": 1000}), False),
}
SUBSAMPLE_VECTORS = 40_000
SUBSAMPLE_METHODS = ("voronoi", "voronoi-beam", "lp", "attention", "first-k")
TARGETS = (("min_overlap", 0.9), ("min_overlap", 0.8), ("min_ndcg", 0.98), ("min_ndcg", 0.9))
SPLITS = 200


def measured(study: Study, settings: Settings, shares, per_doc: bool = False) -> list[dict]:
    rows = []
    for share, outcome in zip(shares, study.sweep(settings, shares, per_doc), strict=True):
        point = point_of(study, share, outcome)
        rows.append(Curve.of(study, [point]).rows()[0])
    return rows


def whole(data: Dataset) -> dict:
    """The main methods, the cheap baselines and the ablations, on every document."""
    with studied(data.docs, data.queries, data.qrels) as study:
        runs = {"voronoi": measured(study, settings_for("voronoi", {}), EVERY_SHARE)}
        runs |= {
            name: measured(study, settings_for(name, {}), SHARES) for name in ("ward", *BASELINES)
        }
        runs |= {
            name: measured(study, how, SHARES, per_doc)
            for name, (how, per_doc) in ABLATIONS.items()
        }
        full = Curve.of(study, [])
    facts = {
        "documents": full.documents,
        "queries": full.queries,
        "ndcg": full.ndcg,
    }
    return facts | {"runs": runs}


def split_trials(data: Dataset) -> list[dict]:
    """Choose a budget on half of the queries, as `shrink` does, and judge it on the other half.

    Each budget that the search asks for is rounded to a rung of the ladder, which is measured once.
    """
    with studied(data.docs, data.queries, data.qrels) as study:
        rungs = [0.96 * 0.5 ** (step / 4) for step in range(19)]
        ladder = [
            outcome.lightened()
            for outcome in study.sweep(settings_for("refit", {"effort": "fast"}), rungs)
        ]
    shares, results = np.array([outcome.vectors for outcome in ladder]) / len(data.docs.vectors), []
    for option, target in TARGETS:
        goal = GOALS[option]
        values = np.array([goal.values(study.baseline, outcome.hits) for outcome in ladder])
        values = np.concatenate([values, values[:1, [1, 1]]])  # keeping all loses nothing
        count, outcomes = values.shape[2], []
        if np.count_nonzero(values[0, 1]) // 2 < queries_needed(target, goal.surprise):
            continue

        def rung(share: float) -> int:
            return len(shares) if share == 1 else int(np.abs(np.log(shares / share)).argmin())

        def bound_at(seen: np.ndarray, share: float, values=values, goal=goal) -> float:
            return lower_bound(*values[rung(share)][:, seen], goal.surprise)

        for split in range(SPLITS):
            seen, unseen = np.array_split(np.random.default_rng(split).permutation(count), 2)
            chosen = rung(smallest_share(partial(bound_at, seen), target, goal.usual, shares.min()))
            small, full = values[chosen][:, unseen].sum(axis=1)
            outcomes.append((small / full >= target, np.append(shares, 1)[chosen]))
        met, kept = np.transpose(outcomes)
        reaches = np.divide(*values.sum(axis=2).T) >= target
        best = np.append(shares, 1)[reaches].min()
        results.append(
            {
                "option": option,
                "target": target,
                "met": met.mean(),
                "kept": np.median(kept),
                "best": best,
            }
        )
    return results


def raw_cut(data: Dataset) -> float:
    """The share of tokens on which a sort of all raw step errors differs from our cut."""
    ranking = voroprune.rank(data.docs[:1000])
    removals = Removals(ranking.errors, ranking.digests, Budget(0.5), 0)
    ours = removals.counts(removals.cut_at(0.5))
    theirs = np.bincount(
        ranking.errors.owners()[np.argsort(ranking.errors.values)[-ours.sum() :]], None, len(ours)
    )
    return float(np.abs(ours - theirs).sum() / 2 / len(ranking.errors.values))


def subsample(data: Dataset) -> dict:
    """The slow methods, on the best documents of a few queries, encoded with attention."""
    judged = data.queries.take(np.random.default_rng(0).permutation(len(data.queries))[:40])
    ranks = np.argsort(-voroprune.maxsim(judged, data.docs), axis=1).T.ravel()
    ranks = ranks[np.sort(np.unique(ranks, return_index=True)[1])]
    ids = (
        data.docs.ids[ranks[np.cumsum(data.docs.lengths[ranks]) <= SUBSAMPLE_VECTORS]]
        .astype(str)
        .tolist()
    )
    texts = dict(read_texts(text_file(data.texts, as_queries=False)))
    docs = Encoder(length=data.length, attention=True)(ids, [texts[id_] for id_ in ids])
    # The paper's LP is made for ReLU scoring. Like the paper, we apply it to ColBERTv2 as it is.
    with studied(docs, data.queries, data.qrels) as study:
        runs = {
            name: measured(study, settings_for(name, {}), (0.5, 0.0625))
            for name in SUBSAMPLE_METHODS
        }
    return {"documents": len(docs), "runs": runs, "analysis": voroprune.analyse(docs).to_dict()}


def timings(data: Dataset) -> dict:
    """Seconds a document on one core: the LP recipe at its usual share of 0.7, and our ranking."""
    docs, start = data.docs[:: max(1, len(data.docs) // 8)][:8], time.perf_counter()
    for document in docs:
        points, shares = principal(document)
        points = points[:, : 1 + np.count_nonzero(shares <= 0.7)]
        extremes = {*points.argmax(axis=0), *points.argmin(axis=0)}
        for token in set(range(len(points))) - extremes:
            is_dominated(points, token)
    lp = (time.perf_counter() - start) / len(docs)
    many = voroprune.read(list(docs) * 16)
    return {
        "lp": lp,
        "voronoi": seconds(lambda: voroprune.rank(many, probes=10_000, threads=1)) / len(many),
    }


EXPERIMENTS = {
    "whole": whole,
    "splits": split_trials,
    "raw_cut": raw_cut,
    "analysis": lambda data: voroprune.analyse(data.docs).to_dict(),
    "subsample": subsample,
    "timings": timings,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--fresh", nargs="*", choices=EXPERIMENTS, help="all, or those named")
    parser.add_argument("--publish", action="store_true", help="write into docs/paper.md")
    options = parser.parse_args()
    stale, results = () if options.fresh is None else options.fresh or EXPERIMENTS, {}
    for folder in options.folders:
        data = Dataset(folder, needs_qrels=True)
        for name, experiment in EXPERIMENTS.items():
            path = data.home / f"paper-{name}-{digest([data.qrels])}.json"
            if name in stale or not path.exists():
                path.write_text(json.dumps(experiment(data)))
            results.setdefault(data.name, {})[name] = json.loads(path.read_text())
    for name, text in (sections(results) | {"machine": machine()}).items():
        print(text, end="\n\n")
        if options.publish:
            publish("paper.md", name, text)


if __name__ == "__main__":
    try:
        main()
    except voroprune.InputError as error:
        raise SystemExit(f"error: {error}") from None
