"""A whole `shrink`, from an open source and checked options to the output and its report."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.models import recorded_model
from voroprune.core.ragged import Ragged
from voroprune.errors import InputError
from voroprune.evaluation.baseline import Baseline
from voroprune.evaluation.measures import FEWEST_DOCUMENTS, Evaluation
from voroprune.evaluation.query_set import QuerySet
from voroprune.evaluation.search import Search
from voroprune.io.paths import PathLike
from voroprune.io.privacy import Privacy
from voroprune.pipeline.budget import Budget, share_of
from voroprune.pipeline.figures import SampleMetrics
from voroprune.pipeline.goals import Choice, Trials
from voroprune.pipeline.goals.error import within_error
from voroprune.pipeline.goals.quality import meeting_quality, require_enough_to_tell, seeks_quality
from voroprune.pipeline.goals.size import within_size
from voroprune.pipeline.history import History
from voroprune.pipeline.layout import rewritten
from voroprune.pipeline.profile import LazySequel, Profile
from voroprune.pipeline.ranking import Ranking
from voroprune.pipeline.report import Report
from voroprune.pipeline.result import Shrunk, with_profile
from voroprune.pipeline.run import Run
from voroprune.pipeline.sequel import look_of, sequel_of
from voroprune.stores.base import Store, Target, among
from voroprune.stores.local import TooLargeError
from voroprune.stores.record import Ledger, Record, looks_of

_MOST_WRITES = 4


@dataclass
class Job:
    """:param privacy: of the documents; `probes_privacy` is of all else that a profile holds."""

    run: Run
    budget: Budget
    history: History
    target: Target | None = None
    overwrite: bool = False
    profile: Profile | None = None
    ranking: Ranking | None = None
    query_set: QuerySet | None = None
    privacy: Privacy = field(default_factory=Privacy)
    probes_privacy: Privacy = field(default_factory=Privacy)

    def __post_init__(self) -> None:
        run = self.run
        self._metrics = SampleMetrics(run.survey, run.method.settings, run.engine.pool.threads)
        self._sample: dict[int, np.ndarray] = {}
        self._lengths: list[np.ndarray] = []
        self._search: Search | None = None
        self._looks: list[np.ndarray] = []
        self._outcome: tuple[Profile, Record] | None = None
        self._seeks_quality = seeks_quality(self.budget, self.profile)

    def done(self, save_profile: PathLike | None = None) -> Shrunk:
        run, budget, total = self.run, self.budget, int(self.run.survey.lengths.sum())
        self._require_space(int(share_of(total, budget.keep or 0)))
        baseline, remarks = self._contest()
        is_idle = budget.keeps_all and self.ranking is None  # a given ranking is still checked
        plans = run.unranked() if is_idle else run.plans(ranking=self.ranking)
        trials = Trials(run, plans, budget)
        most_bytes = allowed = math.inf if self.profile else budget.size or math.inf
        for _ in range(_MOST_WRITES):
            choice = self._choice(trials, baseline, allowed)
            self._require_space(int(choice.reducer.counts.sum()))
            try:
                content = self._written(choice, baseline, most_bytes)
                break
            except TooLargeError as error:  # the sample was not typical
                allowed -= 1.5 * (error.size - most_bytes) + most_bytes / 500
        else:
            raise InputError(
                "no number of vectors that was tried fits that size; give a larger one"
            )
        assert self._outcome
        if save_profile is not None:
            self._save(self._outcome[0], save_profile)
        return Shrunk(
            content, self._report(choice, baseline, remarks), *self._outcome, self.privacy
        )

    def _save(self, profile: Profile, path: PathLike) -> None:
        try:
            profile.save(path, overwrite=self.overwrite)
        except OSError as error:
            whole = self.target and f"; {self.target.name} is complete, and serves as a profile"
            reason = f"{path}: the profile was not saved ({error.strerror}){whole or ''}"
            raise OSError(error.errno, reason) from None

    def _contest(self) -> tuple[Baseline | None, list[str]]:
        informing = len(self.run.queries or ())
        notes = [f"{informing:,} of the queries informed the fit."] if informing else []
        if self.query_set is None:
            return None, notes + ["Ten or more would measure the result too."] * bool(informing)
        if not self.run.survey.lengths.any() and not self._seeks_quality:
            return None, []
        baseline = Baseline(
            self.query_set, self.run.source, self.run.engine.pool, has_trials=self._seeks_quality
        )
        notes += baseline.notes
        if self._seeks_quality:
            require_enough_to_tell(self.budget, baseline)
        return baseline, notes

    def _choice(self, trials: Trials, baseline: Baseline | None, size: float) -> Choice:
        if self.profile:
            return trials.direct(self.profile.cut)
        if self.budget.max_error is not None:
            return within_error(self.budget.max_error, trials, self._metrics)
        if self.budget.size is not None and self.target:
            return within_size(size, trials, self.target)
        if baseline and self._seeks_quality:
            return meeting_quality(trials, baseline)
        return trials.direct()

    def _written(
        self, choice: Choice, baseline: Baseline | None, most_bytes: float
    ) -> Collection | Target:
        batches = self._batches(choice, baseline)
        if self.target is None:
            content = Collection.concatenate((ledger := Ledger()).noting(batches))
            self._concluded(choice, ledger.record())
            return content

        def amend(record: Record) -> Record:
            profile, record = self._concluded(choice, record)
            return with_profile(record, profile)

        self.target.codec = choice.reducer.codec
        self.target.save(batches, self.overwrite, most_bytes, amend)
        return self.target

    def _concluded(self, choice: Choice, written: Record) -> tuple[Profile, Record]:
        """The run's profile, and the result's record as far as that costs no time."""
        run, reducer, history = self.run, choice.reducer, self.history
        seen, earlier = run.survey, history.record or Record()
        is_shrunk = seen.was_shrunk | (not reducer.is_copy)
        record = written.with_shrunk(
            is_shrunk, np.concatenate(self._looks) if self._looks else None
        )
        if reducer.is_copy and is_shrunk.any():
            record = replace(record, profile=earlier.profile, look=earlier.look)
        record = record.descended(history.record, seen.marks)
        profile = self.profile or Profile(
            *(run.method.settings, self.budget, choice.cut, seen.sample.width),
            reducer.method.learned,
            recorded_model(run.source),
            history.is_second,
            privacy=Privacy.of(self.privacy, self.probes_privacy),
        )
        if not profile.sequel:
            examples = [] if reducer.is_copy else run.examples(reducer.plans, reducer.counts)
            versions = examples, seen.sample, self._shrunk_sample(), record.shrunk
            make = partial(sequel_of, profile, reducer.method, *versions, run.engine.pool.threads)
            profile = replace(profile, sequel=LazySequel(make))
        self._outcome = profile, record
        return self._outcome

    def _shrunk_sample(self) -> Ragged:
        documents = [self._sample[number] for number in self.run.survey.sampled.tolist()]
        lengths = np.array([len(document) for document in documents], np.int64)
        return Ragged(np.concatenate(documents or [self.run.survey.sample.vectors]), lengths)

    def _batches(self, choice: Choice, baseline: Baseline | None) -> Iterator[Collection]:
        """Notes on the way what the report will need."""
        run, reducer, look = self.run, choice.reducer, None
        sampled, first, self._lengths, self._looks = np.sort(run.survey.sampled), 0, [], []
        if self.target and len(run.survey.lengths) > self.target.most_marks:
            look = (self.profile and self.profile.recogniser.look) or look_of(
                reducer.method, self.budget, run.survey.sample, run.shrunk_sample(reducer)
            )
        self._search = baseline.search() if baseline else None
        for shard in rewritten(run.reduced(reducer), run.survey.layout):
            for number in among(sampled, first, first + len(shard)).tolist():
                self._sample[number] = shard[number - first].copy()
            self._lengths.append(shard.lengths)
            if look:
                self._looks.append(looks_of(shard, look))
            if self._search:
                self._search.add([shard])
            first += len(shard)
            yield from shard.batches()

    def _require_space(self, vectors: int) -> None:
        run, seen = self.run, self.run.survey
        plan_bytes = int(seen.lengths.sum()) * run.plan_bytes
        run.engine.require_space(self.target, plan_bytes, vectors * seen.row_bytes(run.codec))

    def _measured(self, baseline: Baseline | None) -> Evaluation | None:
        count = np.count_nonzero(self.run.survey.lengths)
        if baseline is None or self._search is None or count < FEWEST_DOCUMENTS:
            return None
        return baseline.evaluation(self._search.hits(self.run.source.name))

    def _report(self, choice: Choice, baseline: Baseline | None, remarks: list[str]) -> Report:
        run, reducer, sample = self.run, choice.reducer, self.run.survey.sample
        store = run.source if isinstance(run.source, Store) else None
        before, after = int(run.survey.lengths.sum()), int(np.concatenate(self._lengths).sum())
        done, is_copy = int(np.count_nonzero(run.survey.is_done)), reducer.is_copy
        is_second = self.history.is_second and not is_copy
        report = Report(
            method=str(run.method.settings.method),
            documents=len(reducer.counts),
            vectors_before=before,
            vectors_after=after,
            bytes_before=before
            * ((store and store.row_bytes) or sample.width * sample.vectors.itemsize),
            bytes_after=after * run.survey.row_bytes(reducer.codec),
            disk_bytes_before=store.disk_bytes() if store else None,
            disk_bytes_after=self.target.disk_bytes() if self.target else None,
            budget_met=choice.is_met,
            left_alone=done,
            norms=None if is_copy else reducer.method.norms,
            how_to_add=self.target.how_to_add() if self.target and not is_second else None,
            measured=self._measured(baseline),
            remarks=[*choice.remarks, *remarks, *(store.remarks if store else ())],
            _advice=reducer.method.notes() if after < before else [],
            _metrics=self._metrics,
            _shrunk=self._shrunk_sample(),
        )
        if done:
            others = np.count_nonzero(run.survey.lengths) - done
            report.remarks.append(
                f"{done:,} documents were shrunk already, and are left as they were. "
                + (f"The errors are those of the other {others:,}." if others else "None is new.")
            )
        if is_second:
            report.remarks.append(
                "The source was shrunk already, and these figures come on top of what that cost. "
                "One run on the full collection loses less, and lets you add documents."
            )
        if not self.profile and (reason := self._missed(report)):
            report.budget_met = False
            report.remarks.append(f"The budget was missed: {reason}.")
        filtered, copied = run.survey.side_data
        lists = {"Cut along with the vectors": filtered, "Copied unchanged": copied}
        lists["Rewritten for the new lengths"] = list(run.survey.layout)
        report.remarks += [f"{what}: {str(names)[1:-1]}." for what, names in lists.items() if names]
        if self.target:
            report.remarks += [f"Written to {self.target.name}.", *self.target.remarks]
        if run.engine.resumed:
            report.remarks.append(
                f"Shards taken from an earlier run's checkpoints: {run.engine.resumed:,}."
            )
        return report

    def _missed(self, report: Report) -> str | None:
        budget, lengths = self.budget, self.run.survey.lengths
        if budget.max_error is not None and report.mean_error > budget.max_error:
            cause = "max_per_doc" if budget.max_per_doc else "the way the target stores vectors"
            return f"{cause} alone takes Mean Error past the bound"
        if budget.keep is None:
            return None
        asked = share_of(lengths if budget.per_doc else lengths.sum(), budget.keep).sum()
        floor = max(budget.min_per_doc, self.run.method.settings.protect)
        if report.vectors_after > asked and budget.max_doc_error is not None:
            is_close = report.vectors_after <= 1.001 * asked
            return (
                None if is_close else f"it allows {asked:,} vectors, but max_doc_error needs more"
            )
        if report.vectors_after > asked:
            return f"it allows {asked:,} vectors, but each document keeps at least {floor:,}"
        if (allowed := budget.limits(lengths, 0)[1].sum()) < asked:
            return f"it asks for {asked:,} vectors, but max_per_doc leaves only {allowed:,}"
        return None
