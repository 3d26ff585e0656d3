"""What shrinking costs in search quality."""

from voroprune.evaluation.compare import Evaluation, evaluate
from voroprune.evaluation.search import maxsim

__all__ = ["Evaluation", "evaluate", "maxsim"]
