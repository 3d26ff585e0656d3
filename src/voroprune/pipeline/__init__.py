"""The one pipeline: survey, learn, rank, budget, reduce, write, report."""

from voroprune.pipeline.api import rank, shrink
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.ranking import Ranking
from voroprune.pipeline.report import Report
from voroprune.pipeline.result import Shrunk

__all__ = ["Profile", "Ranking", "Report", "Shrunk", "rank", "shrink"]
