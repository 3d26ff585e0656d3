"""Rescales padded (documents, places, width) rows of any magnitude, for work in float32."""

import torch

_TINY = torch.finfo(torch.float64).tiny


def norms(rows: torch.Tensor) -> torch.Tensor:
    """Return the norm of each row as float64, keeping the last axis."""
    if rows.dtype != torch.float64:
        return torch.linalg.vector_norm(rows, dim=-1, keepdim=True, dtype=torch.float64)
    peaks = rows.abs().amax(-1, keepdim=True).clamp(min=_TINY)
    return peaks * (rows / peaks).norm(dim=-1, keepdim=True)


def directions(rows: torch.Tensor) -> torch.Tensor:
    """Return each row normalised, as float32. A zero row stays zero."""
    return (rows / norms(rows).clamp(min=_TINY)).float()


def scaled_down(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return float32 rows, scaled so that each document's longest has norm 1, and the divisors."""
    longest = norms(rows).amax(1, keepdim=True)
    return (rows / longest).float(), longest


def dots(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left * right).sum(-1, keepdim=True)


def taken(rows: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Gather each document's rows at its own `places`."""
    return rows.gather(1, places[..., None].expand(-1, -1, rows.shape[2]))
