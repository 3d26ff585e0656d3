"""Padded rows of any scale, (documents, places, width), brought to where float32 can work."""

import torch

_TINY = torch.finfo(torch.float64).tiny


def norms(rows: torch.Tensor) -> torch.Tensor:
    """The length of each row, as float64, with the last axis kept."""
    if rows.dtype != torch.float64:
        return torch.linalg.vector_norm(rows, dim=-1, keepdim=True, dtype=torch.float64)
    peaks = rows.abs().amax(-1, keepdim=True).clamp(min=_TINY)
    return peaks * (rows / peaks).norm(dim=-1, keepdim=True)


def directions(rows: torch.Tensor) -> torch.Tensor:
    """Each row at length 1, as float32. A zero row stays one."""
    return (rows / norms(rows).clamp(min=_TINY)).float()


def scaled_down(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows as float32 with each document's longest at length 1, and the divisors."""
    longest = norms(rows).amax(1, keepdim=True)
    return (rows / longest).float(), longest


def dots(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left * right).sum(-1, keepdim=True)


def taken(rows: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """For each document, its rows at its `places`."""
    return rows.gather(1, places[..., None].expand(-1, -1, rows.shape[2]))
