"""What becomes of each token of one document, and of its matches with a query."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from voroprune.core.collection import POSITIONS, Collection, Source
from voroprune.core.display import Printable, Table, as_csv
from voroprune.core.strings import as_text
from voroprune.documents.inputs import Documents
from voroprune.errors import InputError
from voroprune.evaluation.query_set import encoded, query_texts
from voroprune.evaluation.search import read_queries, require_width
from voroprune.io.paths import PathLike
from voroprune.io.tokens import texts_of, vocabulary_of
from voroprune.methods import MethodLike
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.pieces import Piece
from voroprune.pipeline.settings import read_options, settings_for
from voroprune.stores.base import numbered
from voroprune.studies.cells import Grid, cell_shares, token_errors
from voroprune.studies.sweep import studied


class Token(NamedTuple):
    """What becomes of one token.

    :param step: its place in the method's order of removal, from 1.
    :param stands_as: the position of the token that its vector is, or is most central to.
    :param error: the error of its step in the Voronoi order, or None if it always stays.
    """

    position: int
    text: str
    fate: str
    stands_as: int | None
    step: int
    error: float | None
    cell_share: float


class Match(NamedTuple):
    """A query token, and the position and score of its best match before and after."""

    text: str
    before: int
    score_before: float
    after: int
    score_after: float


@dataclass(frozen=True, repr=False)
class Explanation(Printable):
    """What becomes of each token of one document, as `explain` returns it."""

    id: str | int
    method: str
    keep: float
    tokens: list[Token]
    matches: list[Match]
    grid: Grid | None

    @property
    def notes(self) -> list[str]:
        notes = [
            f"Step is the token's turn under {self.method}.",
            "Error is the MaxSim score lost at its turn in the Voronoi order; the last has none.",
            "Cell share is the share of random probes that it wins in the whole document.",
        ]
        if not self.grid and not any(token.text for token in self.tokens):
            notes.append("Token ids and --vocabulary would add each token's text.")
        return notes

    def rows(self) -> list[dict[str, Any]]:
        return [{"id": self.id} | token._asdict() for token in self.tokens]

    def to_csv(self) -> str:
        return as_csv(self.rows())

    def to_dict(self) -> dict[str, Any]:
        lists = {
            name: [row._asdict() for row in getattr(self, name)] for name in ("tokens", "matches")
        }
        return {"id": self.id, "method": self.method, "keep": self.keep} | lists

    def facts(self) -> dict[str, str]:
        kept = sum(token.fate == "kept" for token in self.tokens)
        before = sum(match.score_before for match in self.matches)
        after = sum(match.score_after for match in self.matches)
        return {
            "Document": str(self.id),
            "Budget": f"{self.method}, keeping {self.keep:.1%} of the collection",
            "Vectors": f"{len(self.tokens):,} -> {kept:,}",
            "MaxSim": f"{before:.4f} -> {after:.4f}" if self.matches else "",
        }

    def tables(self) -> list[Table]:
        names = {
            token.position: f"{token.text} ({token.position})".lstrip() for token in self.tokens
        }
        tokens = [["Token (position)", "Fate", "Step", "Error", "Cell share"]]
        for token in self.tokens:
            fate = token.fate
            if fate == "merged":
                fate = f"merged into {names[token.stands_as or 0]}"
            error = "-" if token.error is None else f"{token.error:.2e}"
            tokens.append(
                [names[token.position], fate, str(token.step), error, f"{token.cell_share:.2%}"]
            )
        matches = [["Query token", "Best before", "Score", "Best after", "Score"]]
        for text, before, old, after, new in self.matches:
            matches.append([text, names[before], f"{old:.3f}", names[after], f"{new:.3f}"])
        return [*self._picture(), tokens, *([matches] if self.matches else [])]

    def _picture(self) -> list[Table]:
        if self.grid is None:
            return []
        marks = ["#" if token.fate == "kept" else "." for token in self.tokens]
        starts = range(self.grid.first, self.grid.stop, self.grid.columns)
        rows = [[" ".join(marks[start : start + self.grid.columns])] for start in starts]
        return [[["Patches (# is kept)"], *rows]]


def explain(
    docs: Documents,
    document: str | int,
    *,
    keep: float = 0.25,
    method: MethodLike | None = None,
    norms: str | None = None,
    protect: int = 0,
    query: Any = None,
    queries: Documents | None = None,
    model: str | None = None,
    vocabulary: PathLike | None = None,
    grid: str | tuple[int, ...] | None = None,
    threads: int | None = None,
) -> Explanation:
    """Show what becomes of each token of one document, under a budget for the whole collection.

    >>> from voroprune.demo import load_sample
    >>> docs = load_sample()[0]
    >>> sorted({token.fate for token in explain(docs, docs.ids[0], method="voronoi").tokens})
    ['kept', 'removed']

    :param document: its id.
    :param query: a (tokens, width) array or a text; or with `queries`, the id of one of those.
    :param grid: for patches, (rows, columns) and perhaps the number of tokens before them.
    """
    settings = settings_for(method, read_options(protect=protect, norms=norms))
    Budget(keep).check(protect)
    with studied(docs, vocabulary=vocabulary, threads=threads) as study:
        query_tokens = _read_query(query, queries, study.source, model)
        index, batch = _find_document(study.source, document)
        piece = Piece.of(batch, np.array([index]))
        if not piece.tokens.lengths[0]:
            raise InputError(
                f"{study.source.name}: document {batch.ids.item(0)!r} is empty; choose another"
            )
        shape = Grid.of(grid, piece.tokens.lengths)
        _, reducer, _ = next(study.reducers(settings, [keep], also=[index]))
        voronoi = study.ranked(settings_for("voronoi", {"protect": protect}), piece.indices)
        voronoi_plan = voronoi.plans[index]
    tokens, token_texts = piece.tokens, vocabulary_of(batch, vocabulary)
    small = reducer.unstored(piece, reducer.counts[piece.indices])
    positions, kept = tokens.token_data[POSITIONS], small.token_data[POSITIONS]
    cells = {p: p for p in kept.tolist()}
    if small.members is not None:
        centres = kept[small.members.values[positions]]
        cells = dict(zip(positions.tolist(), centres.tolist(), strict=True))
    stands_as = [cells.get(position) for position in positions.tolist()]
    fates = [
        "removed" if s is None else "kept" if s == p else "merged"
        for p, s in zip(positions, stands_as, strict=True)
    ]
    steps = np.argsort(reducer.plans[index].order) + 1
    # A plan names a cell by any member. Here its central token does, so that one goes last.
    for row in np.flatnonzero(steps > len(steps) - len(kept)).tolist():
        centre = np.searchsorted(positions, cells[positions[row]])
        steps[[row, centre]] = steps[[centre, row]]
    columns = (
        positions.tolist(),
        texts_of(tokens, token_texts) or [""] * len(positions),
        fates,
        stands_as,
        steps.tolist(),
        token_errors(voronoi_plan),
        cell_shares(tokens.vectors).tolist(),
    )
    matches = []
    if query_tokens is not None:
        require_width(study.source.name, tokens, query_tokens)
        stored = reducer.codec.stored(small, tokens).vectors
        texts = texts_of(query_tokens, vocabulary_of(query_tokens) or token_texts)
        texts = texts or [str(index) for index in range(len(query_tokens.vectors))]
        before, after = (
            _best_matches(query_tokens, tokens.vectors, positions),
            _best_matches(query_tokens, stored, kept),
        )
        matches = list(map(Match, texts, *before, *after))
    return Explanation(
        batch.ids.item(0), str(settings.method), keep, list(map(Token, *columns)), matches, shape
    )


def _best_matches(
    query: Collection, vectors: np.ndarray, positions: np.ndarray
) -> tuple[list, list]:
    scores = query.vectors.astype(np.float64) @ vectors.T
    return positions[scores.argmax(axis=1)].tolist(), scores.max(axis=1).tolist()


def _find_document(source: Source, id_: str | int) -> tuple[int, Collection]:
    examples: list[str] = []
    for first, batch in numbered(source.batches()):
        for place in np.flatnonzero(as_text(batch.ids) == str(id_)).tolist():
            return first + place, batch[place : place + 1]
        examples = examples or batch.ids[:3].tolist()
    raise InputError(
        f"{source.name}: there is no id {id_!r}; give one of its own, such as {examples}"
    )


def _read_query(
    query: Any, queries: Documents | None, source: Source, model: str | None
) -> Collection | None:
    if query is None:
        if queries is not None or model is not None:
            raise InputError("say which query to explain: a text, or with queries, an id")
        return None
    if queries is None:
        if isinstance(query, str):
            return encoded({"query": query}, source, model)
        return read_queries([query])
    texts: Mapping[str, str] | None = query_texts(queries)
    if texts is None:
        held = read_queries(queries, source)
        held.name = "queries"
        return _find_document(held, query)[1]
    if str(query) not in texts:
        raise InputError(f"queries: there is no id {query!r}; give one such as {list(texts)[:3]}")
    return encoded({"query": texts[str(query)]}, source, model)
