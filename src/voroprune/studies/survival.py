"""The paper's analysis: which tokens the Voronoi order keeps, and how far heuristics agree."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.display import Printable, Table
from voroprune.documents.inputs import Documents
from voroprune.errors import InputError
from voroprune.io.paths import PathLike
from voroprune.io.tokens import (
    KINDS,
    frequencies_in,
    frequency_of,
    kind_of,
    token_ids_of,
    vocabulary_of,
)
from voroprune.methods.base import Settings
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.reducer import Reducer
from voroprune.pipeline.settings import read_options, settings_for
from voroprune.studies.sweep import Study, studied

HEURISTICS = ("first-k", "idf", "stopwords", "attention", "norm", "voronoi-static", "random")
_FREQUENCIES = {"over 50%": 0.5, "10-50%": 0.1, "2-10%": 0.02, "0.5-2%": 0.005, "under 0.5%": 0}


class Group(NamedTuple):
    """Some tokens of the sample, and the share of them that survives."""

    name: str
    tokens: int
    survival: float


class Agreement(NamedTuple):
    """How closely a heuristic follows the Voronoi order.

    :param correlation: the mean of Spearman's correlation between a document's two orders.
    :param shared: of the tokens that the Voronoi order keeps, the share that the heuristic keeps.
    """

    method: str
    correlation: float
    shared: float


@dataclass(frozen=True, repr=False)
class Analysis(Printable):
    """Which tokens survive and how far heuristics agree, as `analyse` returns it.

    :param by_idf: groups by the share of sampled documents that have the token, rare ones last.
    """

    kept: float
    documents: int
    by_position: list[Group]
    by_idf: list[Group]
    by_kind: list[Group]
    agreement: list[Agreement]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        lists = ("by_position", "by_idf", "by_kind", "agreement")
        return vars(self) | {name: [row._asdict() for row in getattr(self, name)] for name in lists}

    def facts(self) -> dict[str, str]:
        return {"Documents": f"{self.documents:,} sampled", "Vectors kept": f"{self.kept:.1%}"}

    def tables(self) -> list[Table]:
        groups = {"Position": self.by_position, "In documents": self.by_idf, "Kind": self.by_kind}
        tables: list[Table] = [
            [
                [title, "Tokens", "Survive"],
                *([g.name, f"{g.tokens:,}", f"{g.survival:.1%}"] for g in rows),
            ]
            for title, rows in groups.items()
            if rows
        ]
        rows = [
            [row.method, f"{row.correlation:.2f}", f"{row.shared:.1%}"] for row in self.agreement
        ]
        return [*tables, [["Heuristic", "Rank correlation", "Same tokens kept"], *rows]]


def analyse(
    docs: Documents,
    *,
    keep: float = 0.5,
    probes: int | Documents | None = None,
    seed: int = 0,
    protect: int = 0,
    relu: bool = False,
    step_size: int = 1,
    vocabulary: PathLike | None = None,
    threads: int | None = None,
) -> Analysis:
    """Show which tokens survive the paper's method at one budget, in a sample of the documents.

    >>> from voroprune.demo import load_sample
    >>> round(analyse(load_sample()[0][:40], keep=0.5).kept, 2)
    0.5
    """
    common = {"seed": seed, "protect": protect}
    own = read_options(probes=probes, relu=relu, step_size=step_size)
    settings = settings_for("voronoi", common | own)
    Budget(keep).check(protect)
    with studied(docs, vocabulary=vocabulary, threads=threads) as study:
        steps, is_kept = _fates(study, settings, keep)
        agreement, absent = [], []
        for name in HEURISTICS:
            try:
                others, is_also_kept = _fates(study, settings_for(name, common), keep)
            except InputError:  # the collection lacks what this heuristic needs
                absent.append(name)
                continue
            correlation = _rank_correlation(study.survey.sample, steps, others)
            agreement.append(Agreement(name, correlation, float(is_also_kept[is_kept].mean())))
        sample = study.survey.sample
        groups = survival(sample, is_kept, vocabulary_of(sample, vocabulary))
    notes = [
        f"This collection lacks the input for {', '.join(absent)}; 'shrink' says how to get it."
    ]
    return Analysis(float(is_kept.mean()), len(sample), *groups, agreement, notes if absent else [])


def survival(
    sample: Collection, is_kept: np.ndarray, vocabulary: dict[int, str] | None
) -> tuple[list[Group], list[Group], list[Group]]:
    """Group survival by position, by IDF (given token ids) and by kind (given their texts too)."""

    def groups(names: Any, labels: np.ndarray) -> list[Group]:
        members = ((name, is_kept[labels == label]) for label, name in enumerate(names))
        return [Group(name, len(kept), float(kept.mean())) for name, kept in members if len(kept)]

    tenths = (np.arange(len(is_kept)) - sample.starts()) * 10 // sample.lengths[sample.owners()]
    by_position = groups([f"{start}-{start + 10}%" for start in range(0, 100, 10)], tenths)
    token_ids = token_ids_of(sample)
    if token_ids is None:
        return by_position, [], []
    shares = frequency_of(token_ids, frequencies_in(sample)) / len(sample)
    by_idf = groups(_FREQUENCIES, (shares[:, None] <= list(_FREQUENCIES.values())).sum(axis=1))
    if vocabulary is None:
        return by_position, by_idf, []
    known, places = np.unique(token_ids, return_inverse=True)
    kinds = [KINDS.index(kind_of(vocabulary.get(id_, "[UNK]"))) for id_ in known.tolist()]
    return by_position, by_idf, groups(KINDS, np.array(kinds)[places])


def fates(study: Study, reducer: Reducer) -> tuple[np.ndarray, np.ndarray]:
    """Return the step at which each token of the sample goes, and whether the budget keeps it."""
    sample, sampled, plans = study.survey.sample, study.survey.sampled, reducer.plans
    removed = sample.lengths - reducer.counts[sampled]
    steps = np.empty(len(sample.vectors), np.int64)
    starts = sample.starts()
    steps[plans.order.take(sampled).values + starts] = np.arange(len(steps)) - starts
    return steps, steps >= removed[sample.owners()]


def _fates(study: Study, settings: Settings, keep: float) -> tuple[np.ndarray, np.ndarray]:
    return fates(study, next(study.reducers(settings, [keep]))[1])


def _rank_correlation(sample: Collection, steps: np.ndarray, others: np.ndarray) -> float:
    squares = np.bincount(sample.owners(), (steps - others) ** 2)[sample.lengths > 1]
    lengths = sample.lengths[sample.lengths > 1].astype(np.float64)
    return float(np.mean(1 - 6 * squares / (lengths**3 - lengths))) if len(lengths) else 1.0
