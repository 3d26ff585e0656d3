"""The real kernels against the CPU path: in Triton's interpreter, or on a card if
TRITON_INTERPRET=0 is set."""

import copy
import json
import os
import pickle
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from test_plugins import pooler, pooling  # noqa: F401 (fixtures)

import voroprune
from voroprune import InputError
from voroprune.core.ragged import Ragged
from voroprune.integrations.pooling import Pooling
from voroprune.runtime.cluster import private_environment, ray_cluster

os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when it is first imported

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def torch(require):
    require("triton")
    return require("torch")


@pytest.fixture
def card():
    from voroprune.kernels.gpu.device import default_device

    return default_device()


@pytest.fixture
def docs(sample):
    """Real tokens, in documents that are long, short, single, empty and padded."""
    docs = [sample[0][i][:n].astype(np.float32) for i, n in enumerate((35, 12, 1, 0, 9))]
    docs[-1][[0, 4]] = 0
    return docs


def random_docs(rng, lengths, width=20):
    return [rng.standard_normal((length, width), np.float32) for length in lengths]


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def assert_same_ranking(docs, **options):
    cpu, gpu = (voroprune.rank(docs, device=device, **options) for device in ("cpu", "cuda"))
    assert np.array_equal(gpu.order.values, cpu.order.values)
    errors = cpu.errors.values
    np.testing.assert_allclose(
        gpu.errors.values, errors, rtol=1e-3, atol=1e-5 * errors[np.isfinite(errors)].max()
    )


def assert_same_cells(gpu, cpu):
    """Which of a pair's tokens is its centre is a tie, so the vectors may come in another order."""
    assert np.array_equal(gpu.lengths, cpu.lengths)
    for found, members, expected, cells in zip(gpu, gpu.members, cpu, cpu.members, strict=True):
        assert np.array_equal(members[:, None] == members, cells[:, None] == cells)
        assert np.array_equal(members < 0, cells < 0)
        scale = np.abs(expected).max(initial=0)
        np.testing.assert_allclose(
            found[members[members >= 0]], expected[cells[cells >= 0]], atol=1e-5 * scale
        )


@pytest.mark.parametrize("options", [{}, {"relu": True, "protect": 2}, {"step_size": 3, "seed": 1}])
def test_removals_and_errors_are_those_of_the_cpu(docs, options):
    assert_same_ranking(docs, probes=200, **options)


def test_a_long_document_beside_a_wholly_protected_one(rng):
    assert_same_ranking(random_docs(rng, (140, 30)), probes=400, protect=125)


def test_default_probes_depend_on_each_document(rng, monkeypatch):
    monkeypatch.setattr("voroprune.methods.voronoi.default_probe_count", lambda n: 150 * n)
    assert_same_ranking(random_docs(rng, (8, 3)))


def test_given_probes_copies_and_extreme_scales(rng):
    docs = [doc.astype(np.float64) for doc in random_docs(rng, (9, 7), width=3)]
    docs[0][[3, 6]] = docs[0][1]
    docs[1][2] /= 1000
    assert_same_ranking([doc * 1e200 for doc in docs], probes=7 * rng.standard_normal((90, 3)))


def test_the_static_variant(docs):
    options = {"keep": 0.4, "method": "voronoi-static", "probes": 300}
    cpu, gpu = (voroprune.shrink(docs, device=device, **options) for device in ("cpu", "cuda"))
    assert np.array_equal(gpu.vectors, cpu.vectors)


def ward_on_both(docs, **options):
    return (voroprune.shrink(docs, method="ward", device=d, **options) for d in ("cpu", "cuda"))


@pytest.mark.parametrize(
    "options", [{}, {"norms": "unit", "protect": 1}, {"norms": "free", "protect": 2}]
)
def test_ward_gives_the_cells_and_vectors_of_the_cpu(docs, options):
    cpu, gpu = ward_on_both(docs, keep=0.25, **options)
    assert_same_cells(gpu, cpu)
    assert gpu.profile.cut.cost == pytest.approx(cpu.profile.cut.cost, rel=1e-3)


@pytest.mark.parametrize("norms", ["unit", "free"])
def test_ward_on_uneven_lengths_copies_and_extreme_scales(rng, norms):
    docs = [doc * rng.uniform(1e199, 1e200, (len(doc), 1)) for doc in random_docs(rng, (18, 7))]
    docs[0][[3, 6]] = docs[0][1]
    cpu, gpu = ward_on_both(docs, keep=0.4, norms=norms)
    assert_same_cells(gpu, cpu)


def test_ward_down_to_the_protected_tokens(rng):
    docs = [1e-20 * doc for doc in random_docs(rng, (9, 3, 2, 1), width=150)]
    cpu, gpu = ward_on_both(docs, max_per_doc=2, protect=2)
    assert_same_cells(gpu, cpu)
    assert np.array_equal(gpu.vectors, cpu.vectors)


@pytest.mark.parametrize("method", ["voronoi", "ward"])
@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_profiles_pass_between_devices(sample, docs, devices, method):
    options = {"probes": 100} if method == "voronoi" else {}
    profile = voroprune.shrink(docs, keep=0.5, method=method, device=devices[0], **options).profile
    later = [doc[:14] for doc in sample[0][10:12]]
    first, second = (voroprune.shrink(later, profile=profile, device=d) for d in devices)
    assert np.array_equal(first.lengths, second.lengths)
    assert 2 < len(first.vectors) < 28
    scores = [voroprune.maxsim(sample[1][:4], small) for small in (first, second)]
    np.testing.assert_allclose(*scores, atol=0.01)


def test_batches_hold_similar_lengths_and_fit_into_memory(monkeypatch, card, rng):
    from voroprune.kernels.gpu import batches

    lengths = rng.permutation(np.repeat([0, 20, 50, 200], 70))
    monkeypatch.setattr(batches, "batch_bytes", lambda device: 10_000)
    found = list(batches.batches(lengths, card, lambda places: places))
    assert [batch.mask.shape for batch in found] == [(48, 208), (48, 208), (64, 64), (50, 32)]
    indices = np.concatenate([batch.indices for batch in found])
    assert np.array_equal(np.sort(indices), np.flatnonzero(lengths))

    monkeypatch.setattr(batches, "batch_bytes", lambda device: 1)
    docs = random_docs(rng, (5, 17, 4))
    assert_same_ranking(docs, probes=100)
    cpu, gpu = ward_on_both(docs, keep=0.4)
    assert_same_cells(gpu, cpu)


def test_the_card_gets_whole_shards(monkeypatch, rng):
    from voroprune.methods.gpu.voronoi import GpuVoronoi

    sizes, rank_batch = [], GpuVoronoi.rank_batch
    monkeypatch.setattr("voroprune.core.collection.BATCH_VALUES", 100)
    monkeypatch.setattr("voroprune.stores.base.SHARD_VALUES", 3 * 4 * 20)
    monkeypatch.setattr(
        GpuVoronoi, "rank_batch", lambda m, d: sizes.append(len(d)) or rank_batch(m, d)
    )
    assert_same_ranking(random_docs(rng, [4] * 5), probes=50)
    assert sorted(sizes) == [2, 3]


def test_maxsim_of_arrays_and_of_tensors(sample, docs, torch, card):
    queries = [*sample[1][:5], np.zeros((0, 128), np.float16)]
    expected = voroprune.maxsim(queries, docs)
    np.testing.assert_allclose(voroprune.maxsim(queries, docs, device="cuda"), expected, atol=1e-4)

    tensors = [torch.tensor(doc, device=card) for doc in docs]
    padded = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)
    for given in (queries, tensors), ([torch.tensor(q, device=card) for q in queries], padded):
        scores = voroprune.maxsim(*given, device="cuda")
        assert scores.device == card
        np.testing.assert_allclose(scores.cpu(), expected, atol=1e-4)
    # Padding must not win where every real score is negative.
    ones = torch.ones(1, 1, 3, device=card)
    assert voroprune.maxsim(ones, -ones, device="cuda").item() == -3


@pytest.mark.parametrize(
    "options",
    [
        {"keep": 0.3, "method": "ward", "protect": 1},
        {"keep": 0.3, "method": "ward", "norms": "unit", "protect": 2},
        {"max_per_doc": 9, "method": "ward", "norms": "free"},
        {"keep": 1.0, "method": "ward", "norms": "unit"},
        {"keep": 0.5, "method": "voronoi", "probes": 100},
        {"keep": 0.5, "method": "ward", "per_doc": False, "protect": 1},
    ],
)
def test_plugins_keep_the_vectors_on_the_card(docs, options, torch, card, monkeypatch):
    tensors = [torch.tensor(2 * doc, device=card, requires_grad=True) for doc in docs]
    if {"probes", "per_doc"} & options.keys():  # Only a profile can carry these.
        options = {"profile": voroprune.shrink([2 * d[1:] for d in docs], **options).profile}
    expected = collected(*Pooling(**options)(tensors))

    to_numpy, fetched = torch.Tensor.numpy, []
    monkeypatch.setattr(torch.Tensor, "numpy", lambda t: fetched.append(t.ndim) or to_numpy(t))
    pooled, origins = Pooling(**options, device="cuda")(tensors)
    assert set(fetched) == {1}
    assert {(tensor.device, tensor.dtype) for tensor in pooled} == {(card, torch.float32)}
    found = collected(pooled, origins)
    if expected.members is None:
        assert np.array_equal(found.vectors, expected.vectors)
        assert np.array_equal(found.positions.values, expected.positions.values)
    else:
        assert_same_cells(found, expected)
        for positions, members in zip(found.positions, found.members, strict=True):
            assert members[positions].tolist() == list(range(len(positions)))


def collected(pooled, origins):
    positions, members = zip(*origins, strict=True)
    return voroprune.read(pooled).replaced(
        token_data={"kept_positions": np.concatenate(positions)},
        members=None if members[0] is None else Ragged.of(members, np.int16),
    )


def test_plugins_break_ties_at_the_cut_as_the_pipeline_does(rng, torch, card):
    docs = [np.repeat(doc, 3, axis=0) for doc in random_docs(rng, (2, 2, 2))]
    small = voroprune.shrink(docs, keep=2 / 3, method="voronoi", probes=64)
    plugin = Pooling(profile=small.profile, device="cuda")
    tensors = [torch.tensor(doc, device=card) for doc in docs]
    assert len(set(small.lengths.tolist())) > 1
    for used in plugin, plugin, copy.deepcopy(plugin):
        assert [len(tensor) for tensor in used(tensors)[0]] == small.lengths.tolist()


def test_both_plugins_take_the_device(pooling, pooler, docs, torch, card):  # noqa: F811
    tensors = [torch.tensor(doc, device=card).bfloat16() for doc in docs[:2]]
    pooled = pooling(0.25, method="ward", device="cuda").pool(tensors, task="document")
    pages = pooler(0.25, method="ward", device="cuda").pool_embeddings(tensors, return_dict=True)
    assert [(len(t), t.dtype) for t in pooled] == [(9, torch.bfloat16), (3, torch.bfloat16)]
    assert all(map(torch.equal, pooled, pages.pooled_embeddings))
    cells = pages.cluster_id_to_indices[1].values()
    assert sorted(torch.cat([rows for (rows,) in cells]).tolist()) == list(range(12))


def test_the_commands_take_the_device(command, sample):
    voroprune.write([doc[:8] for doc in sample[0][:3]], "docs.npz")
    voroprune.write(sample[1][:2], "queries.npz")
    for line in (
        "rank docs.npz docs.ranking --probes 64",
        "shrink docs.npz small.npz --keep 0.5 --method ward",
    ):
        assert command(*line.split(), "--device", "cuda")[0] == 0
    assert len(voroprune.shrink("docs.npz", keep=0.5, ranking="docs.ranking").vectors) == 12
    line = "evaluate docs.npz small.npz --queries queries.npz --json --device"
    assert command(*line.split(), "cuda") == command(*line.split(), "cpu")


def test_refit_is_refused_before_anything_is_read(docs, command):
    message = r"'refit' has no GPU path; use the device 'cpu', or give a method .*voronoi, ward"
    profile = voroprune.shrink(docs, keep=0.5).profile
    for options in {"keep": 0.5}, {"keep": 0.5, "method": "refit"}, {"profile": profile}:
        unread = iter(docs)
        with pytest.raises(InputError, match=message):
            voroprune.shrink(unread, device="cuda", **options)
        assert next(unread) is docs[0]
        with pytest.raises(InputError, match=message):
            Pooling(device="cuda", **options)

    voroprune.write(docs, "docs.npz")
    profile.save("docs.profile")
    for options in "--keep 0.5", "--keep 0.5 --dry-run", "--profile docs.profile":
        status, _, error = command(*f"shrink docs.npz small.npz {options} --device cuda".split())
        assert status != 0
        assert re.search(message, error)
    assert not list(Path().glob("*small*"))


def test_what_has_no_gpu_path_is_refused(docs, torch):
    plugin = Pooling(0.5, method="ward", device="cuda")
    broken = [torch.ones(2, 4), torch.tensor([[1, 1, 1, 1], [1, torch.nan, 1, 1]])]
    for message, call in {
        "no device 'tpu'": lambda: voroprune.rank(docs, device="tpu"),
        "up to 4,096 vectors": lambda: voroprune.rank([np.ones((4097, 2))], device="cuda"),
        "float64": lambda: voroprune.maxsim(docs, [np.ones((2, 128))], device="cuda"),
        "document 1 has NaN or infinity in row 1": lambda: plugin(broken),
        "width 4 and the queries 128": lambda: voroprune.maxsim(docs, broken[:1], device="cuda"),
        "'norm' has no GPU path": lambda: Pooling(0.5, method="norm", device="cuda"),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_without_a_gpu_or_its_packages_the_error_says_so(docs, monkeypatch, torch, card):
    monkeypatch.setattr("voroprune.kernels.gpu.device.IS_INTERPRETED", False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"'cuda' is not available.*use the device 'cpu'"):
        voroprune.shrink(docs, keep=0.5, method="ward", device="cuda")
    monkeypatch.delitem(sys.modules, "voroprune.kernels.gpu.device")
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(InputError, match=r"pip install 'torch.*' 'triton"):
        voroprune.maxsim(docs, docs, device="cuda")


def test_a_method_travels_without_its_tensors(docs):
    from voroprune.methods.base import Corpus, Settings
    from voroprune.methods.gpu.voronoi import GpuVoronoi

    documents = voroprune.read(docs[1:2])
    method = GpuVoronoi(
        Settings("voronoi", options={"probes": 64}), {}, Corpus(documents, 12, True)
    )
    plan = method.rank_batch(documents)[0]
    assert b"torch" not in (sent := pickle.dumps(method))
    assert np.array_equal(pickle.loads(sent).rank_batch(documents)[0].order, plan.order)


NOTE_GPUS = """
import ray

def note(folder, shard):
    (folder / f"{shard}.gpus").write_text(str(len(ray.get_gpu_ids())))
"""


def test_ray_gives_each_task_a_gpu(require, docs, tmp_path, monkeypatch):
    """A real cluster, which takes a node's word for how many GPUs it has."""
    voroprune.write(docs, source := tmp_path / "in.parquet")
    (tmp_path / "note_gpus.py").write_text(NOTE_GPUS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    with private_environment(), ExitStack() as stack:
        cluster = require("ray.cluster_utils").Cluster()
        stack.callback(cluster.shutdown)
        cluster.add_node(num_gpus=0, include_dashboard=False, **node)
        options = {"method": "ward", "device": "cuda", "engine": "ray", "address": cluster.address}
        with pytest.raises(InputError, match="cluster has no GPU"):
            voroprune.shrink(source, tmp_path / "out.parquet", keep=0.5, **options)
        cluster.add_node(num_gpus=2, **node)
        with ray_cluster(cluster.address, 1, on_gpus=True) as run:
            done = list(run(partial(import_module("note_gpus").note, tmp_path), [3, 5, 8]))
    assert sorted(done) == [3, 5, 8]
    assert [(tmp_path / f"{shard}.gpus").read_text() for shard in done] == ["1"] * 3


def test_no_kernel_races_or_strays(monkeypatch, rng, card):
    """The interpreter runs all threads in step, so it would forgive a missing barrier.

    This follows every address: what is written must not be touched again before a barrier, nor
    have been read since the last one, nor be touched by another program; and all lie in arguments.
    """
    if card.type == "cuda":
        pytest.skip("watches the interpreter")
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    spans, faults, barriers = [], set(), []
    since, mine, others = ({"load": set(), "store": set()} for _ in range(3))

    def watch(owner, name, watcher):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda s, *a, **k: watcher(*a) or original(s, *a, **k))

    def touch(kind, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if not np.any([(low <= addresses) & (addresses < high) for low, high in spans], 0).all():
            faults.add(f"a {kind} outside the arguments")
        touched = set(addresses.tolist())
        for before in ("store",) if kind == "load" else ("store", "load"):
            if not (touched.isdisjoint(since[before]) and touched.isdisjoint(others[before])):
                faults.add(f"a {kind} after a {before}")
        since[kind] |= touched
        mine[kind] |= touched

    def clear(*records):
        for record in records:
            record.update(load=set(), store=set())

    def next_program(*_):
        for kind in others:
            others[kind] |= mine[kind]
        clear(since, mine)

    def next_launch(*arguments):
        spans[:] = [
            (a.data_ptr(), a.data_ptr() + a.nbytes) for a in arguments if hasattr(a, "ndim")
        ]
        clear(since, mine, others)

    watch(GridExecutor, "__call__", next_launch)
    watch(InterpreterBuilder, "set_grid_idx", next_program)
    watch(InterpreterBuilder, "create_barrier", lambda: barriers.append(clear(since)))
    watch(InterpreterBuilder, "create_masked_load", lambda p, mask, *_: touch("load", p, mask))
    watch(InterpreterBuilder, "create_masked_store", lambda p, _, m, *__: touch("store", p, m))
    docs = random_docs(rng, (16, 5), width=5)
    voroprune.rank(docs, probes=150, device="cuda")
    voroprune.shrink(docs, keep=0.3, method="ward", protect=1, device="cuda")
    assert barriers
    assert not faults


def test_every_kernel_compiles_for_an_h100(tmp_path):
    environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    result = python(ROOT / "tests/gpu_compile.py", 90, **environment)
    assert result.returncode == 0, result.stderr
    kernels = json.loads(result.stdout)
    assert {kernel["name"]: kernel["products"] for kernel in kernels} == {
        "_products": ["tf32"],
        "_nearest": ["tf32"],
        "_cell_sums": ["tf32"],
        "_remove_all": [],
        "_nearest_neighbour_chain": [],
    }
    assert max(kernel["shared"] for kernel in kernels) <= 99 << 10  # the least of any such card
    assert not any(kernel["reads_stale"] for kernel in kernels)
