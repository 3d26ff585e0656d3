"""What voroprune is timed against."""

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sentence_transformers.multi_vector_encoder.modules import HierarchicalTokenPooling

from voroprune.core.parallel import start_workers


def bare_product(docs: list[np.ndarray], probes: np.ndarray) -> None:
    """The float32 product of all probes with each document, and nothing else."""

    def multiply(doc: np.ndarray) -> None:
        probes @ doc.T

    with start_workers() as pool:
        list(pool.map(multiply, docs))


@torch.no_grad()
def paper_loop(doc: np.ndarray | torch.Tensor, probes: np.ndarray | torch.Tensor) -> list[int]:
    """The paper's algorithm as it is stated: after each removal, every cell is drawn anew."""
    scores = torch.as_tensor(doc) @ torch.as_tensor(probes).T  # (tokens, probes)
    every_probe, removed = torch.arange(len(probes), device=scores.device), []
    while len(removed) < len(doc) - 1:
        best, winners = scores.max(dim=0)
        scores[winners, every_probe] = -torch.inf
        margins = best - scores.max(dim=0).values
        scores[winners, every_probe] = best
        errors = torch.bincount(winners, margins, len(doc))
        errors[removed] = torch.inf
        removed.append(int(errors.argmin()))
        scores[removed[-1]] = -torch.inf
    return removed


@torch.no_grad()
def batched_paper_loop(docs: list[torch.Tensor], probes: torch.Tensor) -> torch.Tensor:
    """`paper_loop` on a padded batch, which keeps a GPU busier. A row's first steps are valid."""
    padded = torch.nn.utils.rnn.pad_sequence(docs, batch_first=True)
    is_gone, removed = (padded == 0).all(dim=2), []
    scores = (padded @ probes.T).masked_fill_(is_gone[..., None], -torch.inf)
    every_doc = torch.arange(len(docs), device=scores.device)
    for _ in range(padded.shape[1] - 1):
        best, winners = scores.max(dim=1, keepdim=True)
        margins = best - scores.scatter_(1, winners, -torch.inf).amax(dim=1, keepdim=True)
        scores.scatter_(1, winners, best)
        errors = scores.new_zeros(is_gone.shape).scatter_add_(1, winners[:, 0], margins[:, 0])
        removed.append(errors.masked_fill_(is_gone, torch.inf).argmin(dim=1))
        is_gone[every_doc, removed[-1]], scores[every_doc, removed[-1]] = True, -torch.inf
    return torch.stack(removed, dim=1)


def scipy_pooling(docs: list[np.ndarray], keep: float) -> list[np.ndarray]:
    """Ward pooling with SciPy, a document to a thread."""

    def pooled(doc: np.ndarray) -> np.ndarray:
        distances = squareform(np.maximum(1 - doc @ doc.T, 0), checks=False)
        cells = fcluster(linkage(distances, "ward"), max(1, round(keep * len(doc))), "maxclust")
        sums = (np.unique(cells)[:, None] == cells).astype(np.float32) @ doc
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    with start_workers() as pool:
        return list(pool.map(pooled, docs))


def library_pooling(docs: list[np.ndarray], keep: float) -> list[torch.Tensor]:
    """Ward pooling as sentence-transformers does it."""
    pooling = HierarchicalTokenPooling(1 / keep)
    return pooling.pool([torch.from_numpy(doc) for doc in docs], task="document")
