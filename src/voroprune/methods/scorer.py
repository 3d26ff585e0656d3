"""The simplest kind of method, which gives each token a fixed worth."""

import numpy as np
from numpy.typing import ArrayLike

from voroprune.errors import InputError
from voroprune.methods.base import Method, Plan


class Scorer(Method):
    """A method that removes the tokens of lowest worth. A subclass needs only `worth`.

    >>> class Late(Scorer):
    ...     def worth(self, document):
    ...         return np.arange(len(document))
    >>> import voroprune
    >>> voroprune.shrink([np.eye(4)], keep=0.5, method=Late).positions[0].tolist()
    [2, 3]
    """

    def worth(self, document: np.ndarray, *token_data: np.ndarray) -> ArrayLike:
        """Return a number for each row of an (m, d) document. One cut serves all documents."""
        raise InputError(f"the method {self.settings.method!r} must define worth")

    def rank(self, document: np.ndarray, *token_data: np.ndarray) -> Plan:
        rows = document.view()
        rows.flags.writeable = False  # it may be the user's own array
        worth, limit = np.asarray(self.worth(rows, *token_data)), np.finfo(document.dtype).max
        if worth.shape != (len(rows),) or worth.dtype.kind not in "fiub" or np.isnan(worth).any():
            raise InputError(
                f"the method {self.settings.method!r} gave {worth.dtype} of shape {worth.shape} "
                f"for {len(rows):,} vectors; worth must return a number for each, and no NaN"
            )
        worth = np.minimum(np.maximum(worth, -limit, dtype=np.float64), limit).astype(rows.dtype)
        worth[: self.settings.protect] = np.inf
        order = len(worth) - 1 - worth[::-1].argsort(kind="stable")  # of equals, the later goes
        worth[order[-1]] = np.inf
        return Plan(order, worth[order])
