"""Measures what shrinking costs in search quality."""

from voroprune.evaluation.compare import evaluate
from voroprune.evaluation.measures import Evaluation
from voroprune.evaluation.search import maxsim

__all__ = ["Evaluation", "evaluate", "maxsim"]
