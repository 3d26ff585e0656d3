"""Scores probes against tokens, and shortlists each probe's best tokens.

A score is held as a key: a fixed-point integer whose low bits are the token's index, so that a
vector maximum also finds the winner. Keys lie in a table of (panels, tokens, LANES), where probe
p is lane `p % LANES` of panel `p // LANES`.
"""

import numpy as np

from voroprune.kernels.cpu import subroutine
from voroprune.kernels.cpu.products import GROUP, WIDE, four_dots, four_rows
from voroprune.kernels.cpu.simd import LANES, filled, larger, load, smaller, store, truncated
from voroprune.methods.voronoi.probes import BLOCKS, SIGNS

SHORTLIST = 8


@subroutine
def score_group(
    tokens: np.ndarray,
    alive: np.ndarray,
    shared: np.ndarray,
    family: int,
    token_mask: int,
    table: np.ndarray,
) -> None:
    """Write the keys of one group's probes, (width, GROUP) in `shared`, for the living tokens."""
    width, blocks = tokens.shape[1], 1 if family == 1 else BLOCKS
    partial = np.empty((4, BLOCKS, WIDE), np.float32)
    score_mask = ~token_mask
    panel_size = table.shape[1] * LANES
    member_size = GROUP // LANES * panel_size
    for column in range(0, GROUP, WIDE):
        for i in range(0, len(alive), 4):
            places = four_rows(i, len(alive))
            rows = alive[places[0]], alive[places[1]], alive[places[2]], alive[places[3]]
            for block in range(blocks):
                start, stop = block * width // blocks, (block + 1) * width // blocks
                dots = four_dots(tokens, rows, shared, column, start, stop)
                for j in range(4):
                    store(partial, (j * BLOCKS + block) * WIDE, dots[j])
            for j in range(4):
                token = rows[j]
                for lane in range(0, WIDE, LANES):
                    source = j * BLOCKS * WIDE + lane
                    target = (column + lane) // LANES * panel_size + token * LANES
                    a = load(partial, source, LANES)
                    if family == 1:
                        store(table, target, truncated(a, table) & score_mask | token)
                        continue
                    b = load(partial, source + WIDE, LANES)
                    c = load(partial, source + 2 * WIDE, LANES)
                    d = load(partial, source + 3 * WIDE, LANES)
                    a, b, c, d = a + b, a - b, c + d, c - d
                    scores = a + c, b + d, a - c, b - d  # the first four rows of SIGNS
                    for member in range(BLOCKS):
                        keys = truncated(scores[member], table) & score_mask | token
                        store(table, target + member * member_size, keys)
                        store(table, target + (BLOCKS + member) * member_size, keys ^ score_mask)


@subroutine
def shortlist_group(table: np.ndarray, alive: np.ndarray, shortlists: np.ndarray) -> None:
    """Fill `shortlists[panel]`, (SHORTLIST, LANES), with each probe's best keys, best first."""
    for panel in range(len(table)):
        k0 = k1 = k2 = k3 = k4 = k5 = k6 = k7 = filled(table, np.iinfo(table.dtype).min, LANES)
        start = panel * table.shape[1] * LANES
        for token in alive:
            key = load(table, start + token * LANES, LANES)
            k0, key = larger(k0, key), smaller(k0, key)
            k1, key = larger(k1, key), smaller(k1, key)
            k2, key = larger(k2, key), smaller(k2, key)
            k3, key = larger(k3, key), smaller(k3, key)
            k4, key = larger(k4, key), smaller(k4, key)
            k5, key = larger(k5, key), smaller(k5, key)
            k6, key = larger(k6, key), smaller(k6, key)
            k7 = larger(k7, key)
        for place, keys in enumerate((k0, k1, k2, k3, k4, k5, k6, k7)):
            store(shortlists, (panel * SHORTLIST + place) * LANES, keys)


@subroutine
def score_probe(
    tokens: np.ndarray,
    alive: np.ndarray,
    shared: np.ndarray,
    family: int,
    probe: int,
    token_mask: int,
    keys: np.ndarray,
) -> None:
    """Write one probe's key for each living token into `keys[token, 0]`."""
    width = tokens.shape[1]
    vector = np.empty(width, np.float32)
    group, member = divmod(probe // GROUP, family)
    for block in range(BLOCKS):
        for k in range(block * width // BLOCKS, (block + 1) * width // BLOCKS):
            vector[k] = shared[group, k, probe % GROUP] * SIGNS[member, block]
    for token in alive:
        row = tokens[token]
        score = np.float32(0)
        for k in range(width):
            score += vector[k] * row[k]
        keys[token, 0] = np.int64(score) & ~token_mask | token
