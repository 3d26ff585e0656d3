"""The report: one page that works offline, and opens with the answer."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from voroprune.core.display import Printable, printable
from voroprune.core.sizes import readable_size
from voroprune.documents.inputs import Documents
from voroprune.errors import InputError
from voroprune.io.atomic import check_target, staged
from voroprune.io.paths import PathLike, as_path
from voroprune.io.privacy import Privacy
from voroprune.io.qrels import Qrels
from voroprune.io.tokens import vocabulary_of
from voroprune.methods import DEFAULT, MAIN_METHODS, MethodLike
from voroprune.page import charts
from voroprune.page.details import hurt_queries, short, viewer_data
from voroprune.pipeline.settings import settings_for
from voroprune.stores.address import local_path
from voroprune.stores.base import Store
from voroprune.studies.cells import Grid
from voroprune.studies.curves import Curve, Point, point_of
from voroprune.studies.survival import fates, survival
from voroprune.studies.sweep import Outcome, Study, studied

METHODS = (*MAIN_METHODS, "first-k")
SHARES, LIGHTEST = (0.5, 0.25, 0.125, 0.0625), 0.75
LEAST_OVERLAP, LEAST_NDCG = 0.8, 0.98
_QUERIES, _HURT_MOST = 200, 10


@dataclass(frozen=True, repr=False)
class Page(Printable):
    """The HTML file that `report` wrote, with the budget that it recommends.

    :param is_safe: false if no budget met the rule, so that the lightest is `recommended`.
    """

    path: Path
    recommended: Point
    is_safe: bool
    command: str
    curve: Curve

    def to_dict(self) -> dict[str, Any]:
        chosen = self.curve.rows()[self.curve.points.index(self.recommended)]
        answer = {"recommended": chosen, "is_safe": self.is_safe, "command": self.command}
        return {"page": str(self.path), **answer, "curve": self.curve.to_dict()}

    def facts(self) -> dict[str, str]:
        point, guess = self.recommended, "" if self.curve.queries else ", estimated without queries"
        verdict = "Recommended" if self.is_safe else "Lightest tried"
        return {
            verdict: f"keep {point.kept:.1%} by {point.method}",
            "Vector bytes": f"{readable_size(self.curve.bytes)} -> {readable_size(point.bytes)}",
            "Top-10 overlap": point.overlap.roughly() + guess if point.overlap else "",
            "nDCG@10 kept": point.retained.percent() if point.retained else "",
            "Command": self.command,
            "Page": str(self.path),
        }


def report(
    docs: Documents,
    page: PathLike,
    queries: Documents | None = None,
    qrels: Qrels | None = None,
    *,
    method: MethodLike | Sequence[MethodLike] = (),
    model: str | None = None,
    ids: PathLike | Sequence[Any] | None = None,
    vocabulary: PathLike | None = None,
    grid: str | tuple[int, ...] | None = None,
    overwrite: bool = False,
    threads: int | None = None,
) -> Page:
    """Try four methods at several budgets, and write what they cost as one HTML file.

    >>> from voroprune.demo import load_sample
    >>> docs, queries, qrels = load_sample()
    >>> report(docs[:40], "page.html", queries[:20]).path.name
    'page.html'

    :param method: further methods to draw beside those. None of them is recommended.
    :param grid: for patches, (rows, columns) and perhaps the number of tokens before them.
    """
    if as_path(page, "the page").suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page}: the report is a web page; end its name in .html")
    inputs = list(map(local_path, (docs, queries, qrels, ids)))
    check_target(page, overwrite, [*inputs, local_path(vocabulary)])
    options: dict[str, Any] = dict(model=model, ids=ids, vocabulary=vocabulary, threads=threads)
    more = [method] if isinstance(method, str | type) else method
    methods = {each.method: each for each in (settings_for(one, {}) for one in (*METHODS, *more))}
    with studied(docs, queries, qrels, most_queries=_QUERIES, **options) as study:
        shape = Grid.of(grid, study.survey.sample.lengths)
        known = vocabulary_of(study.survey.sample, vocabulary)
        points, outcomes = [], {}
        for shares in (SHARES, [LIGHTEST]):  # the lightest is the slowest, and seldom the answer
            for name, settings in methods.items():
                for share, outcome in zip(shares, study.sweep(settings, shares), strict=True):
                    points.append(point_of(study, share, outcome))
                    outcomes[name, share] = outcome.lightened()
            best, is_safe = _recommended(points)
            if is_safe:
                break
    points.sort(key=lambda point: (list(methods).index(point.method), -point.keep))
    result = Page(
        as_path(page).absolute(), best, is_safe, _command(study, best), Curve.of(study, points)
    )
    html = _rendered(result, study, outcomes, known, shape)
    with staged(as_path(page), overwrite, privacy=Privacy.of(*inputs)) as path:
        path.write_text(html, "utf-8")
    return result


def _recommended(points: list[Point]) -> tuple[Point, bool]:
    """Return the best method at the smallest safe budget, and whether any budget is safe."""

    def is_safe(point: Point) -> bool:
        keeps_ndcg = point.retained is None or point.retained.value >= LEAST_NDCG
        return keeps_ndcg and point.overlap is not None and point.overlap.low >= LEAST_OVERLAP

    def merit(point: Point) -> float:
        # Another method must be clearly better to displace the default.
        return (point.overlap.value if point.overlap else 0) + 0.03 * (point.method == DEFAULT)

    points = [point for point in points if point.method in MAIN_METHODS]
    safe = list(filter(is_safe, points))
    # Where floors stop several budgets at one size, the lightest of them names it best.
    lightest = max(point.keep for point in points)
    fewest = min((point.vectors for point in safe), default=0)
    share = max((point.keep for point in safe if point.vectors == fewest), default=lightest)
    return max((point for point in safe or points if point.keep == share), key=merit), bool(safe)


def _command(study: Study, point: Point) -> str:
    source, target = "SOURCE", "TARGET"
    if isinstance(store := study.source, Store):
        source = f"./{store.name}" if store.name.startswith("-") else store.name
        stem, suffix = source.rstrip("/"), store.path.suffix if store.path else ""
        target = f"{stem.removesuffix(suffix)}-small{suffix}"
    method = [] if point.method == DEFAULT else ["--method", point.method]
    return shlex.join(["voroprune", "shrink", source, target, "--keep", f"{point.keep:g}", *method])


def _rendered(
    page: Page,
    study: Study,
    outcomes: dict[tuple[str, float], Outcome],
    vocabulary: dict[int, str] | None,
    grid: Grid | None,
) -> str:
    best, sample = page.recommended, study.survey.sample
    chosen, pruned = outcomes[best.method, best.keep], outcomes["voronoi", best.keep]
    worst = np.argsort(-chosen.errors.means, kind="stable")[:_HURT_MOST].tolist()
    by_position, _, by_kind = survival(sample, fates(study, pruned.reducer)[1], vocabulary)
    merged = outcomes["refit" if best.method == "voronoi" else best.method, best.keep]
    viewer = viewer_data(
        study, {"merge": merged.reducer, "prune": pruned.reducer}, worst, vocabulary, grid
    )
    columns = sample.ids, sample.lengths, chosen.sample.lengths, chosen.errors.means
    templates = Environment(
        loader=PackageLoader("voroprune.page", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"size": readable_size, "short": short, "printable": printable}
    templates.filters["percent"] = lambda share, digits=0: f"{share:.{digits}%}"
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("page.html").render(
        page=page,
        best=best,
        curve=page.curve,
        name=study.source.name if isinstance(study.source, Store) else None,
        rule={"overlap": LEAST_OVERLAP, "ndcg": LEAST_NDCG},
        charts=charts.all_charts(page.curve, best, by_position, by_kind),
        further=charts.further_methods(page.curve),
        sampled=len(sample),
        errors=chosen.errors,
        documents=[(place, *(column[place] for column in columns)) for place in worst],
        queries=hurt_queries(study, chosen, vocabulary, _HURT_MOST),
        merger=merged.reducer.method.settings.method,
        viewer=viewer | {"start": round(100 * best.keep)},
    )
