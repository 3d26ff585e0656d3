"""Slow, plain answers to check the package against, and small inputs."""

import numpy as np


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def random_docs(lengths, width=16, seed=0, dtype=np.float32):
    rng = np.random.default_rng(seed)
    return [unit(rng.normal(size=(length, width))).astype(dtype) for length in lengths]


def token_errors(scores, alive, relu=False):
    """What removing each living token would cost, by removing it. `scores` is probes x tokens."""
    floor = 0 if relu else -np.inf
    best = scores[:, alive].max(axis=1, initial=floor)
    return {
        token: np.mean(best - scores[:, [t for t in alive if t != token]].max(1, initial=floor))
        for token in alive
    }


def assert_greedy(doc, probes, order, errors, *, relu=False, step_size=1, protect=0):
    """Each round removes the cheapest tokens and reports their errors, up to rounding."""
    doc, probes = np.asarray(doc, np.float64), np.asarray(probes, np.float64)
    alive = np.flatnonzero(doc.any(axis=1)).tolist()
    assert sorted(order) == alive
    if not alive:
        return
    scores = probes @ doc.T
    tolerance = 1e-6 * np.abs(doc).max() * np.abs(probes).max() * doc.shape[1]
    protected, steps = alive[:protect], max(0, len(alive) - max(protect, 1))
    for start in range(0, steps, step_size):
        costs = token_errors(scores, alive, relu)
        for step in range(start, min(start + step_size, steps)):
            cheapest = min(costs[token] for token in alive if token not in protected)
            assert order[step] not in protected
            assert costs[order[step]] <= cheapest + tolerance
            assert abs(errors[step] - costs[order[step]]) <= tolerance
            alive.remove(order[step])
    assert np.isinf(errors[steps:]).all()


def maxsim(queries, docs):
    def score(query, doc):
        tokens = doc[doc.any(axis=1)].astype(np.float64)
        return (query @ tokens.T).max(axis=1).sum() if len(tokens) else 0.0

    return np.array([[score(query, doc) for doc in docs] for query in queries])


def mean_error(docs, small, count=20_000):
    probes = unit(np.random.default_rng(99).normal(size=(count, docs[0].shape[1]))).astype("f4")
    return np.mean(
        [
            np.abs((probes @ before.T).max(1) - (probes @ after.T).max(1)).mean()
            for before, after in zip(docs, small, strict=True)
        ]
    )


def assert_same(left, right):
    assert len(left) == len(right)
    for one, other in zip(left, right, strict=True):
        np.testing.assert_array_equal(one, other)


def in_cone(docs, queries):
    """Each score becomes 0.84 + 0.16 times what it was, as in a model with one large mean."""
    return [
        [
            np.column_stack([0.4 * unit(rows.astype("f4")), np.full(len(rows), 0.84**0.5, "f4")])
            for rows in side
        ]
        for side in (docs, queries)
    ]
