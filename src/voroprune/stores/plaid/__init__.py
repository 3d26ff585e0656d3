"""PLAID index folders: Stanford ColBERT, fast-plaid, next-plaid, and PyLate's wrapper of either.

No engine is ever used to open one, since engines rewrite what they load.
"""

from voroprune.stores.plaid.reading import PlaidStore
from voroprune.stores.plaid.writing import PlaidTarget

__all__ = ["PlaidStore", "PlaidTarget"]
