"""What the user asked for, once it has been checked."""

from dataclasses import dataclass, field

from voroprune.codecs.base import Codec
from voroprune.core.collection import Collection
from voroprune.evaluation.query_set import QuerySet
from voroprune.io.paths import PathLike
from voroprune.io.privacy import Privacy
from voroprune.methods.base import Settings
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.ranking import Ranking
from voroprune.recognition import Recogniser
from voroprune.stores.base import Target
from voroprune.stores.record import Record


@dataclass(frozen=True)
class Request:
    """Everything that the steps read besides the documents. No step changes it.

    :param profile: settles the method and the cut, so that nothing is learned or searched for.
    :param ranking: a saved ranking of this source, which spares the ranking step.
    :param codec: how the result will be stored; `metric` is how it will be scored, if known.
    :param fit_queries: the queries that the method may learn from.
    :param test_queries: the other queries, which measure the result.
    :param record: the source's record, if voroprune wrote the source.
    :param is_regrown: the profile came from that record, so the source is its whole corpus.
    :param privacy: who may read the documents; `query_privacy` covers the queries and probes.
    """

    settings: Settings
    budget: Budget = field(default_factory=Budget)
    profile: Profile | None = None
    ranking: Ranking | None = None
    target: Target | None = None
    overwrite: bool = False
    codec: Codec = field(default_factory=Codec)
    metric: str | None = None
    vocabulary: PathLike | None = None
    device: str = "cpu"
    fit_queries: Collection | None = None
    test_queries: QuerySet | None = None
    record: Record | None = None
    is_regrown: bool = False
    privacy: Privacy = field(default_factory=Privacy)
    query_privacy: Privacy = field(default_factory=Privacy)

    @property
    def needs(self) -> tuple[str, ...]:
        """The token data that every document must have."""
        return self.settings.method_class().needs

    @property
    def has_profile(self) -> bool:
        return self.profile is not None

    @property
    def seeks_quality(self) -> bool:
        """Whether queries choose the cut. A profile may name such a budget, but has its cut."""
        return self.budget.is_quality and not self.has_profile

    @property
    def recogniser(self) -> Recogniser | None:
        """A recogniser of the source's shrunk documents, from its record and the profile."""
        own = self.record.recogniser if self.record else None
        if self.profile is None:
            return own
        known = self.profile.recogniser
        if self.profile.is_second:  # its input looks shrunk too, so only its marks can tell
            return Recogniser(known.marks)
        return own | known if own else Recogniser(known.marks, known.look, lacks_record=True)
