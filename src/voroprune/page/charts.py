"""The page's charts, as SVG that takes its colours from the page's style sheet."""

import io
import re
from collections.abc import Iterator
from itertools import cycle, groupby
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from voroprune.studies.curves import Curve, Point
from voroprune.studies.survival import Group

# Matplotlib needs real colours, so each of these marks the place of a CSS variable.
_COLOURS = {
    name: f"#0000{number:02x}"
    for number, name in enumerate(
        ("refit", "voronoi", "ward", "first-k", "text", "faint", "line"), 1
    )
}
_MARKERS = {"refit": "o", "voronoi": "s", "ward": "^", "first-k": "D"}
_FURTHER_MARKERS = {"v": "▼", "P": "✚", "*": "★", "X": "✖"}
_SHORT_NAMES = {"punctuation": "punct.", "stopword": "stop\nword", "word piece": "word\npiece"}
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "voroprune",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "lines.markersize": 4.5,
    **dict.fromkeys(("axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), _COLOURS["faint"]),
    **dict.fromkeys(
        ("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), _COLOURS["line"]
    ),
}


def all_charts(
    curve: Curve, best: Point, by_position: list[Group], by_kind: list[Group]
) -> dict[str, Markup | None]:
    with style.context(["default", _STYLE]):
        has_ndcg = best.retained is not None
        measure = "retained" if has_ndcg else "overlap"
        return {
            "overlap": _by_size(curve, best, "overlap") if best.overlap else None,
            "retained": _by_size(curve, best, "retained") if has_ndcg else None,
            "error": _by_error(curve, measure) if has_ndcg or best.overlap else None,
            "position": _survival(by_position, "Position in the document"),
            "kind": _survival(by_kind, "") if by_kind else None,
        }


def _by_size(curve: Curve, best: Point, measure: str) -> Markup:
    axes = _axes()
    for points, look in _series(curve):
        values, lows, highs = zip(*(getattr(point, measure) for point in points), strict=True)
        kept = [point.kept for point in points]
        axes.fill_between(kept, lows, highs, color=look["color"], alpha=0.13, linewidth=0)
        axes.plot(kept, values, **look)
    ring = {"markersize": 13, "fillstyle": "none", "color": _COLOURS["text"], "zorder": 9}
    axes.plot(best.kept, getattr(best, measure).value, "o", **ring)
    shares = sorted({point.keep for point in curve.points})
    axes.set(xscale="log", xlabel="Vectors kept", xlim=(1.15 * shares[-1], 0.87 * shares[0]))
    axes.set_xticks(shares, [f"{100 * share:g}%" for share in shares])
    axes.minorticks_off()
    return _svg(axes, measure)


def _by_error(curve: Curve, measure: str) -> Markup:
    axes = _axes()
    for points, look in _series(curve):
        axes.plot(
            [p.mean_error for p in points], [getattr(p, measure).value for p in points], **look
        )
    axes.set(xlabel="Mean Error", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return _svg(axes, "error")


def _survival(groups: list[Group], title: str) -> Markup:
    axes = _axes()
    total = sum(group.tokens for group in groups)
    groups = [group for group in groups if group.tokens >= total / 500]
    names = [_SHORT_NAMES.get(group.name, group.name) for group in groups]
    names = [name.partition("-")[0] + "%" if name.endswith("%") else name for name in names]
    axes.bar(
        range(len(groups)), [group.survival for group in groups], 0.72, color=_COLOURS["voronoi"]
    )
    step = 2 if len(groups) > 6 else 1
    axes.set_xticks(range(0, len(groups), step), names[::step])
    axes.set(xlabel=title, ylim=(0, None))
    return _svg(axes, "position" if title else "kind")


def further_methods(curve: Curve) -> dict[str, tuple[str, str]]:
    """Give each method that the user added a marker, and the character that shows it."""
    names = dict.fromkeys(point.method for point in curve.points if point.method not in _MARKERS)
    return dict(zip(names, cycle(_FURTHER_MARKERS.items())))


def _series(curve: Curve) -> Iterator[tuple[list[Point], dict[str, Any]]]:
    further = further_methods(curve)
    for index, (method, points) in enumerate(groupby(curve.points, lambda point: point.method)):
        colour, marker = (
            ("text", further[method][0]) if method in further else (method, _MARKERS[method])
        )
        yield list(points), {"color": _COLOURS[colour], "marker": marker, "zorder": 8 - index}


def _axes() -> Any:
    figure = Figure((4.4, 3.1))
    axes = figure.add_axes((0.13, 0.19, 0.85, 0.78))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(axis="y")
    return axes


def _svg(axes: Any, name: str) -> Markup:
    """Render a chart. It holds no text of the user's, so it is safe as markup."""
    axes.figure.savefig(out := io.StringIO(), format="svg", transparent=True)
    svg = re.sub(r"(?s)<metadata>.*</metadata>|<style.*</style>", "", out.getvalue())
    svg = re.sub(r'(id="|url\(#|href="#)', rf"\g<1>{name}-", svg[svg.index("<svg") :])
    for variable, colour in _COLOURS.items():
        svg = svg.replace(colour, f"var(--{variable})")
    return Markup(svg)
