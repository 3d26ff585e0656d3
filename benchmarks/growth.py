"""How documents that are added later fare beside those of the first run.

python benchmarks/growth.py FOLDER[:LENGTH]... [--publish]

Half of a collection is shrunk. Each fifth of the other half then plays the added tenth in turn.
"""

import argparse

import numpy as np
from common import Dataset, publish, table

import voroprune

MOST_VECTORS, MOST_QUERIES, FOLDS = 300_000, 300, 5


def top_ten(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, axis=1)[:, :10]


def share_of_added(first: np.ndarray, rest: np.ndarray, added: np.ndarray) -> float:
    """The percentage of the top tens that a tenth takes with the scores `added`."""
    shares = []
    for fold in range(FOLDS):
        is_new = np.arange(rest.shape[1]) % FOLDS == fold
        scores = np.hstack([added[:, is_new], rest[:, ~is_new], first])
        shares.append((top_ten(scores) < is_new.sum()).mean())
    return 100 * float(np.mean(shares))


def overlap(full: np.ndarray, small: np.ndarray) -> float:
    return 100 * float((top_ten(full)[:, :, None] == top_ten(small)[:, None]).any(axis=2).mean())


def rows(data: Dataset) -> list[list[str]]:
    order = np.random.default_rng(0).permutation(len(data.docs))
    order = order[np.cumsum(data.docs.lengths[order]) <= MOST_VECTORS]
    old, new = (data.docs.take(np.sort(order[start::2])) for start in (0, 1))
    queries = data.queries[:MOST_QUERIES]
    full_old, full_new = (voroprune.maxsim(queries, docs) for docs in (old, new))
    fair, found = share_of_added(full_old, full_new, full_new), []
    for keep in (0.25, 0.125):
        first = voroprune.shrink(old, keep=keep)
        ward = voroprune.shrink(old, keep=keep, method="ward").profile
        saved, carried, pooled = (
            voroprune.maxsim(queries, voroprune.shrink(new, profile=profile))
            for profile in (first.profile, first.profile.portable(), ward)
        )
        small = voroprune.maxsim(queries, first)
        shares = (share_of_added(small, saved, way) - fair for way in (full_new, saved, carried))
        overlaps = (overlap(full_new, way) for way in (saved, carried, pooled))
        found.append([f"{share:+.1f}" for share in shares] + [f"{each:.1f}" for each in overlaps])
    return [[data.name, *map(" / ".join, zip(*found, strict=True))]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--publish", action="store_true", help="rewrite docs/growing.md")
    options = parser.parse_args()
    header = ["25% / 12.5% kept", "Share, unshrunk", "Share, saved profile", "Share, target"]
    header += ["Overlap, saved profile", "Overlap, target", "Overlap, ward"]
    text = table(header, [row for folder in options.folders for row in rows(Dataset(folder))])
    print(text)
    if options.publish:
        publish("growing.md", "growth", text)


if __name__ == "__main__":
    main()
