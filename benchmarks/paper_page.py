"""Turns the results of paper.py into the tables of docs/paper.md."""

import numpy as np
from common import table

SHARES = (0.5, 0.25, 0.125, 0.0625)
EVERY_SHARE = (0.75, 0.5, 0.35, 0.25, 0.175, 0.125, 0.0625)
BASELINES = ("first-k", "random", "idf", "stopwords")


def sections(results: dict) -> dict[str, str]:
    return {
        "claims": table(
            ["The paper's claim", *results],
            zip(CLAIMS, *map(claims, results.values()), strict=True),
        ),
        "results": "\n\n".join(
            whole_table(name, found["whole"]) for name, found in results.items()
        ),
        "subsample": subsample_table(results),
        "analysis": analysis_tables(results),
        "splits": splits_table(results),
    }


CLAIMS = (
    "98% of the quality at half the tokens",
    "Ahead of every learning-free baseline at half",
    "Far ahead of LP at 6% (nDCG@10 0.67 against 0.46)",
    "Iteration matters (MRR@10 38.9 against 33.2 at half)",
    "Beam search does not",
    "nDCG@10 is linear in Mean Error, with R² near 0.99",
    "120 times as fast as LP",
    "(Ours) The cut on raw step errors is the same cut",
)


def claims(found: dict) -> list[str]:
    runs, few = found["whole"]["runs"], found["subsample"]["runs"]
    half, quarter = (at(runs["voronoi"], share) for share in (0.5, 0.25))
    candidates = {name: (half, runs[name][0]) for name in BASELINES}
    candidates |= {name: (few["voronoi"][0], few[name][0]) for name in ("attention", "lp")}
    nearest = min(
        candidates,
        key=lambda name: candidates[name][0]["retained"] - candidates[name][1]["retained"],
    )
    static = [compared(row, at(runs["voronoi-static"], row["keep"])) for row in (half, quarter)]
    pairs = zip(few["voronoi"], few["voronoi-beam"], strict=True)
    gains = [100 * (beam["overlap"] - greedy["overlap"]) for greedy, beam in pairs]
    errors, ndcgs = np.transpose([(row["mean_error"], row["ndcg"]) for row in runs["voronoi"]])
    r2 = np.corrcoef(errors, ndcgs)[0, 1] ** 2
    speed = found["timings"]["lp"] / found["timings"]["voronoi"]
    return [
        verdict(half["retained"] >= 0.98, f"{half['retained']:.1%} of nDCG@10"),
        f"Against the nearest, {nearest}. {compared(*candidates[nearest])}",
        compared(few["voronoi"][1], few["lp"][1]),
        "At half. {}. At a quarter. {}".format(*static),
        verdict(max(gains) < 1, "overlap {:+.1f} and {:+.1f} points at 50% and 6%".format(*gains)),
        verdict(r2 >= 0.97, f"R² {r2:.3f}"),
        verdict(speed >= 120, f"{speed:,.0f} times"),
        verdict(found["raw_cut"] < 1e-3, f"{found['raw_cut']:.3%} of tokens differ"),
    ]


def compared(ours: dict, other: dict) -> str:
    evidence = f"{ours['retained']:.1%} against {other['retained']:.1%} retained"
    evidence += f" (overlap {ours['overlap']:.0%} against {other['overlap']:.0%})"
    is_ahead = ours["retained_low"] > other["retained_high"]
    is_clear = is_ahead or other["retained_low"] > ours["retained_high"]
    return verdict(is_ahead, evidence) if is_clear else f"Within noise: {evidence}"


def verdict(holds: bool, evidence: str) -> str:
    return f"{'Holds' if holds else '**Fails**'}: {evidence}"


def at(rows: list[dict], share: float) -> dict:
    return next(row for row in rows if row["keep"] == share)


def cell(row: dict) -> str:
    spread = 50 * (row["retained_high"] - row["retained_low"])
    return f"{100 * row['overlap']:.1f} / {100 * row['retained']:.1f} ±{spread:.1f}"


def whole_table(name: str, whole: dict) -> str:
    rows = [
        [run, *(cell(at(found, share)) for share in SHARES)] for run, found in whole["runs"].items()
    ]
    facts = "{documents:,} documents, {queries:,} queries".format(**whole)
    header = ["Vectors kept", *(f"{100 * share:g}%" for share in SHARES)]
    return f"**{name}**: {facts}, nDCG@10 {whole['ndcg']:.4f} in full.\n\n{table(header, rows)}"


def subsample_table(results: dict) -> str:
    parts = {name: found["subsample"] for name, found in results.items()}
    header = [
        f"{name} ({part['documents']}), {share}"
        for name, part in parts.items()
        for share in ("50%", "6.25%")
    ]
    runs = next(iter(parts.values()))["runs"]
    rows = [
        [run, *(cell(row) for part in parts.values() for row in part["runs"][run])] for run in runs
    ]
    return table(["Collection (documents), kept", *header], rows)


def analysis_tables(results: dict) -> str:
    def merged(title: str, columns: list[dict]) -> str:
        names = dict.fromkeys(name for column in columns for name in column)
        return table(
            [title, *results],
            [[name, *(column.get(name, "-") for column in columns)] for name in names],
        )

    def survival(found: dict) -> dict:
        groups = found["analysis"]
        rows = [
            ("First tenth", groups["by_position"][0]),
            ("Last tenth", groups["by_position"][-1]),
        ]
        rows += [(f"In {group['name']} of documents", group) for group in groups["by_idf"]]
        rows += [
            (group["name"].capitalize(), group)
            for group in groups["by_kind"]
            if group["tokens"] >= 100
        ]
        return {name: f"{group['survival']:.0%}" for name, group in rows}

    def agreement(found: dict) -> dict:
        rows = [*found["subsample"]["analysis"]["agreement"], *found["analysis"]["agreement"]]
        return {row["method"]: f"{row['correlation']:.2f} / {row['shared']:.0%}" for row in rows}

    parts = (("Tokens that survive", survival), ("Rank correlation / same tokens kept", agreement))
    return "\n\n".join(
        merged(title, list(map(column, results.values()))) for title, column in parts
    )


def splits_table(results: dict) -> str:
    rows = [
        [
            name,
            f"`--{trial['option'].replace('_', '-')} {trial['target']}`",
            *(f"{trial[key]:.0%}" for key in ("met", "kept", "best")),
        ]
        for name, found in results.items()
        for trial in found["splits"]
    ]
    if not rows:
        return "The queries are too few for any target."
    return table(
        ["Collection", "Target", "Met on the unseen half", "Median share kept", "With hindsight"],
        rows,
    )
