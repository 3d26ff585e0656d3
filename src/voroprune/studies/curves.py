"""Size, Mean Error and search quality over many budgets."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from voroprune.core.display import Printable, Table, as_csv
from voroprune.core.sizes import readable_size
from voroprune.documents.inputs import Documents
from voroprune.errors import InputError
from voroprune.evaluation.intervals import Estimate, can_tell
from voroprune.evaluation.measures import FEWEST_DOCUMENTS, NDCG
from voroprune.io.paths import PathLike
from voroprune.io.qrels import Qrels
from voroprune.methods import MethodLike
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.settings import read_options, settings_for_each
from voroprune.studies.sweep import Outcome, Study, studied

SHARES = (0.75, 0.5, 0.35, 0.25, 0.175, 0.125, 0.0625)


class Point(NamedTuple):
    """The size and quality of one method at one budget.

    :param bytes: the size of the vectors alone, as the source's format stores them.
    :param overlap: top-10 overlap with its 95% interval; or with no queries, an estimate.
    :param retained: nDCG@10 as a share of the full collection's.
    """

    method: str
    keep: float
    kept: float
    vectors: int
    bytes: int
    mean_error: float
    overlap: Estimate | None
    ndcg: float | None = None
    retained: Estimate | None = None

    @property
    def can_tell(self) -> bool:
        """False if only the range of `overlap` means anything, or there is none."""
        return can_tell(self.overlap)


class Fit(NamedTuple):
    """A line that gives nDCG@10 as `intercept` + `slope` times Mean Error."""

    slope: float
    intercept: float
    r2: float


@dataclass(frozen=True, repr=False)
class Curve(Printable):
    """What each method and budget would cost, as `curve` returns it. Print it for a table.

    :param queries: how many were used; with 0, overlap is estimated from pseudo-queries.
    """

    points: list[Point]
    documents: int
    vectors: int
    bytes: int
    queries: int
    ndcg: float | None
    remarks: list[str]

    @staticmethod
    def of(study: Study, points: list[Point]) -> "Curve":
        survey, baseline = study.survey, study.baseline
        vectors, row_bytes = int(survey.lengths.sum()), survey.source_row_bytes
        ndcg = None
        if baseline and baseline.query_set.labels:
            ndcg = float(baseline.ndcgs(baseline.full)[1].mean())
        queries = len(baseline.full.top) if baseline else 0
        return Curve(
            points, len(survey.lengths), vectors, vectors * row_bytes, queries, ndcg, study.notes
        )

    @property
    def fits(self) -> dict[str, Fit]:
        """The fitted line of each method that has labels and at least three budgets."""
        fits = {}
        for method in dict.fromkeys(point.method for point in self.points):
            points = [point for point in self.points if point.method == method]
            pairs = [(point.mean_error, point.ndcg) for point in points if point.ndcg is not None]
            if len(pairs) >= 3 and np.ptp(pairs, axis=0).all():
                errors, ndcgs = np.transpose(pairs)
                slope, intercept = np.polyfit(errors, ndcgs, 1).tolist()
                fits[method] = Fit(slope, intercept, float(np.corrcoef(errors, ndcgs)[0, 1] ** 2))
        return fits

    @property
    def notes(self) -> list[str]:
        lines = [
            f"{method}: nDCG@10 = {fit.intercept:.4f} {'-' if fit.slope < 0 else '+'} "
            f"{abs(fit.slope):.3g} x Mean Error, with R^2 {fit.r2:.3f}."
            for method, fit in self.fits.items()
        ]
        guess = "Overlap is estimated from pseudo-queries; --queries measures it."
        return [*lines, *self.remarks, *([] if self.queries else [guess])]

    def rows(self) -> list[dict[str, Any]]:
        """Return a flat record for each point, as `pandas.DataFrame` takes them."""
        rows = []
        for point in self.points:
            row = point._asdict()
            for name in ("overlap", "retained"):
                values = row.pop(name) or (None,) * 3
                row |= dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
            rows.append(
                row | {"overlap_is_estimated": not self.queries, "can_tell": point.can_tell}
            )
        return rows

    def to_csv(self) -> str:
        return as_csv(self.rows())

    def to_arrow(self) -> Any:
        import pyarrow as pa

        return pa.Table.from_pylist(self.rows())

    def to_dict(self) -> dict[str, Any]:
        names = ("documents", "vectors", "bytes", "queries", "ndcg")
        whole = {name: getattr(self, name) for name in names}
        fits = {method: fit._asdict() for method, fit in self.fits.items()}
        return whole | {"points": self.rows(), "fits": fits, "notes": self.notes}

    def facts(self) -> dict[str, str]:
        return {
            "Documents": f"{self.documents:,}",
            "Vectors": f"{self.vectors:,} ({readable_size(self.bytes)})",
            "Queries": f"{self.queries:,}; 95% intervals in brackets" if self.queries else "",
            NDCG: "" if self.ndcg is None else f"{self.ndcg:.4f}",
        }

    def tables(self) -> list[Table]:
        rows = [["Method", "Kept", "Size", "Mean Error", "Top-10 overlap", NDCG, "Retained"]]
        for point in self.points:
            shown = methodcaller("percent" if self.queries else "roughly")
            rows.append(
                [
                    point.method,
                    f"{point.kept:.1%}",
                    readable_size(point.bytes),
                    f"{point.mean_error:.4g}",
                    shown(point.overlap) if point.overlap else "-",
                    f"{point.ndcg or 0:.4f}",
                    point.retained.percent() if point.retained else "-",
                ]
            )
        return [[row[: 5 if self.ndcg is None else 7] for row in rows]]


def curve(
    docs: Documents,
    queries: Documents | None = None,
    qrels: Qrels | None = None,
    *,
    keep: float | Sequence[float] = SHARES,
    method: MethodLike | Sequence[MethodLike] | None = None,
    per_doc: bool = False,
    norms: str | None = None,
    effort: str | None = None,
    probes: int | Documents | None = None,
    seed: int = 0,
    protect: int = 0,
    relu: bool = False,
    step_size: int = 1,
    beam_width: int | None = None,
    stopwords: PathLike | Sequence[str] | None = None,
    vocabulary: PathLike | None = None,
    model: str | None = None,
    ids: PathLike | Sequence[Any] | None = None,
    threads: int | None = None,
    **options: Any,
) -> Curve:
    """Measure what each share in `keep` would cost, under one method or several.

    >>> from voroprune.demo import load_sample
    >>> docs, queries, qrels = load_sample()
    >>> [point.keep for point in curve(docs, queries, keep=[0.5, 0.25], method="ward").points]
    [0.5, 0.25]

    The other options mean what they do in `shrink` and `evaluate`, for the methods that have them.
    """
    shares = np.atleast_1d(keep).tolist()
    names: Any = [method] if method is None or isinstance(method, str | type) else method
    if not shares or not names:
        raise InputError("give at least one share to keep, and one method")
    options |= dict(norms=norms, effort=effort, probes=probes, seed=seed, protect=protect)
    options |= dict(relu=relu, step_size=step_size, beam_width=beam_width, stopwords=stopwords)
    methods = settings_for_each(names, read_options(**options))
    for share in shares:
        Budget(share).check(protect)
    with studied(
        docs, queries, qrels, model=model, ids=ids, vocabulary=vocabulary, threads=threads
    ) as study:
        points = [
            point_of(study, share, outcome)
            for settings in methods
            for share, outcome in zip(shares, study.sweep(settings, shares, per_doc), strict=True)
        ]
        return Curve.of(study, points)


def point_of(study: Study, share: float, outcome: Outcome) -> Point:
    sample, vectors = study.survey.sample, outcome.vectors
    point = Point(
        method=outcome.reducer.method.settings.method,
        keep=share,
        kept=vectors / int(study.survey.lengths.sum()),
        vectors=vectors,
        bytes=vectors * outcome.reducer.codec.row_bytes(sample.width, sample.vectors.dtype),
        mean_error=outcome.errors.mean.value,
        overlap=None,
    )
    if study.baseline is None or outcome.hits is None:
        return point._replace(overlap=study.metrics.overlap(outcome.sample))
    evaluation = study.baseline.evaluation(outcome.hits)
    if ndcg := evaluation.measures.get(NDCG):
        point = point._replace(ndcg=ndcg.small, retained=ndcg.retained)
    is_informative = np.count_nonzero(study.survey.lengths) >= FEWEST_DOCUMENTS
    return point._replace(overlap=evaluation.overlap if is_informative else None)
