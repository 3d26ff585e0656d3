"""Compiles every kernel for a card that need not be there, and prints what came out as JSON.

The launches are the library's own, so argument types and alignments are those of a real run.
"""

import json
import re
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from voroprune.kernels.gpu import greedy, merging, products
from voroprune.methods.gpu.base import LONGEST

launch, kernels = triton.JITFunction.run, []


def compile_only(function, *arguments, grid, warmup, **options):
    kernel = launch(function, *arguments, grid=grid, warmup=True, **options)
    ptx = kernel.asm["ptx"]
    kernels.append(
        {
            "name": kernel.name,
            "shared": kernel.metadata.shared,
            "products": sorted(set(re.findall(r"\b(?:wg)?mma\.\S*(tf32)", ptx))),
            "reads_stale": "ld.global.nc" in ptx,
        }
    )


def launch_all(width, *all_places):
    rows, counts = torch.ones(1, 16, width), torch.tensor([16], dtype=torch.int32)
    products.products(rows[0], counts, rows, counts, counts.new_empty((1, 16, 16)))
    products.nearest(rows, rows, counts)
    products.cell_sums(rows, torch.zeros(1, 16).long(), torch.ones(1, 16), 16)
    for places in all_places:
        table = counts.new_empty((1, 16, places))
        greedy.removal_orders(table, counts, counts, relu=False, step_size=1, protect=0)
        merging.merges(torch.empty(1, places, places), counts)


if __name__ == "__main__":
    card = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(card)
    triton.JITFunction.run = compile_only
    launch_all(*map(int, sys.argv[2:] or (128, 80, LONGEST)))
    print(json.dumps(kernels))
