"""Shrink late-interaction indexes without re-encoding or training, and see what that costs.

>>> import voroprune
>>> from voroprune.demo import load_sample
>>> docs, queries, qrels = load_sample()
>>> small = voroprune.shrink(docs, keep=0.25)
>>> voroprune.evaluate(docs, small, queries).overlap.value > 0.75
True

`shrink` makes a smaller collection and `evaluate` measures it. `curve` and `report` show what many
budgets would cost, `explain` and `analyse` which tokens go, and `Scorer` adds a method.
"""

import lazy_loader

# Names are imported on first use, so that `voroprune --help` does not wait for NumPy and Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
