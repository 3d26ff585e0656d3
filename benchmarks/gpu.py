"""Check the GPU path against the CPU's, and time it. The exit status is 1 if a target is missed.

python benchmarks/gpu.py [FOLDER[:LENGTH]]
TRITON_INTERPRET=1 python benchmarks/gpu.py --tiny
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from baselines import batched_paper_loop, paper_loop
from common import Dataset, machine, seconds, table

import voroprune
from voroprune import Collection, InputError
from voroprune.demo import load_sample
from voroprune.integrations.pooling import Pooling
from voroprune.kernels.gpu.device import IS_INTERPRETED, default_device
from voroprune.methods.base import Corpus, Settings
from voroprune.methods.gpu.voronoi import GpuVoronoi
from voroprune.methods.voronoi.probes import Probes

TIE = 1e-6  # of a mean error; scores are rounded by about as much


class Sizes(NamedTuple):
    passages: int
    tokens: int
    probes: tuple[int, int]
    checked: int
    baseline: int
    repeats: int


FULL, TINY = Sizes(10_000, 70, (10_000, 100_000), 500, 64, 3), Sizes(3, 6, (64, 128), 2, 2, 1)


class Row(NamedTuple):
    what: str
    figure: str
    target: str = ""
    is_met: bool | None = None


def passages(docs: Collection, sizes: Sizes) -> Collection:
    """The documents again and again, with long ones cut so that the mean is near `tokens`."""
    chosen = [docs[i % len(docs)] for i in range(sizes.passages)]
    if docs.lengths.mean() > 1.1 * sizes.tokens:
        rng = np.random.default_rng(0)
        cuts = rng.integers(sizes.tokens // 2, sizes.tokens * 3 // 2, len(chosen), endpoint=True)
        chosen = [doc[:cut] for doc, cut in zip(chosen, cuts, strict=True)]
    return voroprune.read([doc.astype(np.float32) for doc in chosen])


def regret(doc: np.ndarray, probes: np.ndarray, order: np.ndarray) -> float:
    """The most that one of these removals costs above the cheapest on offer, in float64."""
    scores, alive, worst = probes.astype(np.float64) @ doc.T, list(range(len(doc))), 0.0
    for token in order[:-1]:
        left = scores[:, alive]
        margins = np.diff(np.partition(left, -2)[:, -2:])[:, 0]
        errors = np.bincount(left.argmax(axis=1), margins, len(alive)) / len(probes)
        worst = max(worst, errors[alive.index(token)] - errors.min())
        alive.remove(token)
    return worst


def removals(docs: Collection, count: int) -> Iterator[Row]:
    cpu, gpu = (voroprune.rank(docs, probes=count, device=d) for d in ("cpu", "cuda"))
    differing = [i for i in range(len(docs)) if not np.array_equal(cpu.order[i], gpu.order[i])]
    yield Row(
        f"Orders equal to the CPU's, {count:,} probes", f"{1 - len(differing) / len(docs):.1%}"
    )
    probes = Probes.seeded(count, docs.width, 0).matrix()
    worst = max(regret(docs[i], probes, gpu.order[i]) for i in {0, *differing})
    yield Row("Widest tie where they differ", f"{worst:.1e}", f"≤ {TIE:.0e}", worst <= TIE)
    same = [i for i in range(len(docs)) if i not in differing]
    gaps = [np.abs(cpu.errors[i][:-1] - gpu.errors[i][:-1]).max(initial=0) for i in same]
    gap = max(gaps, default=np.inf)
    yield Row("Largest gap in a step's error", f"{gap:.1e}", f"≤ {10 * TIE:.0e}", gap <= 10 * TIE)


def quality(docs: Collection, queries: Collection, qrels: Any, **options: Any) -> Iterator[Row]:
    points = []
    for device in ("cpu", "cuda"):
        small = voroprune.shrink(docs, keep=0.25, device=device, **options)
        found = voroprune.evaluate(docs, small, queries, qrels)
        points.append({"top-10 overlap": 100 * found.overlap.value})
        if qrels:
            points[-1]["nDCG@10"] = 100 * found.measures["nDCG@10"].small
    for name, cpu in points[0].items():
        what, gpu = f"{options['method']} at 25%: {name}, GPU / CPU", points[1][name]
        yield Row(what, f"{gpu:.2f} / {cpu:.2f}", "within 0.3", abs(gpu - cpu) <= 0.3)


def scores(docs: Collection, queries: Collection) -> Iterator[Row]:
    cpu, gpu = (voroprune.maxsim(queries, docs, device=d) for d in ("cpu", "cuda"))
    gap = np.abs(cpu - gpu).max() / np.abs(cpu).max()
    yield Row("MaxSim: largest gap, over the top score", f"{gap:.1e}", "≤ 1e-05", gap <= 1e-5)


def speeds(docs: Collection, queries: Collection, sizes: Sizes) -> Iterator[Row]:
    card = default_device()

    def timed(work: Callable[..., object], *arguments: Any, **options: Any) -> float:
        def finished() -> None:
            work(*arguments, **options)
            if card.type == "cuda":
                torch.cuda.synchronize(card)

        return seconds(finished, sizes.repeats)

    def judged(what: str, figure: str, target: str, is_met: bool) -> Row:
        return Row(what, figure, target, None if IS_INTERPRETED else is_met)

    vectors = torch.tensor(docs.vectors, device=card)
    tensors = list(vectors.split(docs.lengths.tolist()))
    few, corpus = tensors[: sizes.baseline], Corpus(docs, int(docs.lengths.max()), True)
    for count in sizes.probes:
        method = GpuVoronoi(Settings("voronoi", options={"probes": count}), {}, corpus)
        ours = timed(method.rank_tensors, vectors, docs.lengths)
        whole = timed(voroprune.rank, docs, probes=count, device="cuda")
        what = f"Rank at {count:,} probes"
        row = f"{what}, on the card", f"{ours:.3f} s"
        yield judged(*row, "< 0.25 s", ours < 0.25) if count == sizes.probes[0] else Row(*row)
        yield Row(f"{what}, `rank` from host memory", f"{whole:.3f} s")
        probes = torch.tensor(Probes.seeded(count, docs.width, 0).matrix(), device=card)
        singly = timed(lambda p: [paper_loop(doc, p) for doc in few], probes)
        batched = timed(batched_paper_loop, few, probes)
        rates = len(few) / singly, len(few) / batched
        yield Row("The paper's loop, singly / batched", "{:,.0f} / {:,.0f} a second".format(*rates))
        ratio = len(docs) / ours / max(rates)
        yield judged("Speed-up over the faster of those", f"{ratio:.3g}x", "≥ 30x", ratio >= 30)

    profile = voroprune.shrink(docs, keep=0.25, method="ward", device="cuda").profile
    rate = len(docs) / timed(Pooling(profile=profile, device="cuda"), tensors)
    yield judged(
        "Ward with a profile, on the card", f"{rate:,.0f} a second", "≥ 10,000", rate >= 1e4
    )
    rate = len(docs) / timed(voroprune.shrink, docs, keep=0.25, method="ward", device="cuda")
    yield Row("Ward, `shrink` from host memory", f"{rate:,.0f} a second")
    batch = tensors[:32]
    taken = timed(Pooling(0.25, method="ward", device="cuda"), batch)
    yield Row(f"A plug-in on a batch of {len(batch)}", f"{1000 * taken:.1f} ms")
    taken = timed(voroprune.maxsim, queries, tensors, device="cuda")
    yield Row(f"MaxSim of {len(queries):,} queries, on the card", f"{taken:.3f} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="default: the packaged sample")
    parser.add_argument("--tiny", action="store_true", help="sizes that the interpreter can do")
    options = parser.parse_args()
    try:
        card = default_device()
    except InputError as error:
        parser.error(str(error))
    if IS_INTERPRETED and not options.tiny:
        parser.error("the interpreter would take days; add --tiny, or unset TRITON_INTERPRET")
    sizes = TINY if options.tiny else FULL
    data = Dataset(options.folder) if options.folder else None
    docs, queries, qrels = (data.docs, data.queries, data.qrels) if data else load_sample()
    timed = passages(docs, sizes)
    if options.tiny:
        docs, queries = timed, queries[:2]
        qrels = {str(id_): {"0": 1} for id_ in queries.ids}  # the real ones name other documents

    rows = [
        *removals(timed[: sizes.checked], sizes.probes[0]),
        *quality(docs, queries, qrels, method="voronoi", probes=sizes.probes[0]),
        *quality(docs, queries, qrels, method="ward"),
        *scores(docs[: sizes.checked], queries),
        *speeds(timed, queries, sizes),
    ]
    name = (
        "Triton's interpreter: times mean nothing"
        if IS_INTERPRETED
        else torch.cuda.get_device_name(card)
    )
    print(f"{name}; torch {torch.__version__}, Triton {triton.__version__}; {machine()}")
    print(f"Timed on {len(timed):,} passages of {timed.lengths.mean():.0f} tokens on average.\n")
    verdicts = {True: "met", False: "MISSED", None: ""}
    print(table(["", "Measured", "Target", ""], [(*row[:3], verdicts[row.is_met]) for row in rows]))
    return int(any(verdicts[row.is_met] == "MISSED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
