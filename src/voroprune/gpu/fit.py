"""`methods.refit.fit`, for every vector of every document at once. Zero probes are padding."""

import torch

from voroprune.gpu.products import cell_sums, nearest
from voroprune.gpu.rows import dots, taken
from voroprune.methods.refit.fit import PULL, STEPS

_PULL = float(PULL)


def fit(
    start: torch.Tensor,
    counts: torch.Tensor,
    frozen: int,
    probes: torch.Tensor,
    targets: torch.Tensor,
    rounds: int,
    radii: torch.Tensor,
    on_sphere: bool,
) -> torch.Tensor:
    """For each document, the best vectors seen."""
    moves = torch.arange(start.shape[1], device=start.device)[:, None] >= frozen
    vectors = best = torch.where(moves, _shortened(start, radii), start)
    least = torch.full_like(radii, torch.inf, dtype=torch.float64)
    for done in range(rounds + 1):
        scores, winners = nearest(probes, vectors, counts)
        misses = targets - scores
        loss = misses.square().sum(1, dtype=torch.float64)[:, None, None]
        best, least = torch.where(loss < least, vectors, best), torch.minimum(loss, least)
        if done == rounds:
            break
        slopes = _PULL * (start - vectors) + cell_sums(probes, winners, misses, start.shape[1])
        moved = _descended(vectors, slopes, probes, winners, radii, on_sphere)
        vectors = torch.where(moves, _shortened(moved, radii), start)
    return best


def _descended(
    vectors: torch.Tensor,
    slopes: torch.Tensor,
    probes: torch.Tensor,
    winners: torch.Tensor,
    radii: torch.Tensor,
    on_sphere: bool,
) -> torch.Tensor:
    lengths = vectors.norm(dim=2, keepdim=True) + 1e-30
    outward = dots(vectors, slopes) / lengths
    is_held = ((outward > 0) & (lengths > 0.999 * radii)) | on_sphere
    pulls = _PULL + torch.where(is_held, outward.clamp(min=0) / lengths, 0)
    normals = vectors / lengths * is_held
    headings = slopes = slopes - outward * normals
    steepness = dots(slopes, slopes)
    for _ in range(STEPS):
        is_moving = steepness >= 1e-12
        along = dots(probes, taken(headings, winners))[..., 0]
        curvatures = pulls * headings + cell_sums(probes, winners, along, vectors.shape[1])
        curvatures -= dots(curvatures, normals) * normals
        strides = torch.where(is_moving, steepness / dots(curvatures, headings), 0)
        vectors, slopes = vectors + strides * headings, slopes - strides * curvatures
        previous, steepness = steepness, dots(slopes, slopes)
        headings = slopes + torch.where(is_moving, steepness / previous, 0) * headings
    return vectors


def _shortened(vectors: torch.Tensor, radii: torch.Tensor) -> torch.Tensor:
    lengths = vectors.norm(dim=2, keepdim=True)
    return vectors * torch.where(lengths > radii, radii / lengths, 1)
