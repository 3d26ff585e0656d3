"""One run of `shrink`, step by step."""

from voroprune.core.collection import Source
from voroprune.pipeline.calibrate import apply_error_cap, calibrate
from voroprune.pipeline.cut import choose_cut
from voroprune.pipeline.history import check_history
from voroprune.pipeline.learn import learn
from voroprune.pipeline.queries import search_full
from voroprune.pipeline.rank import rank
from voroprune.pipeline.reduce import reduce
from voroprune.pipeline.reporting import make_report
from voroprune.pipeline.request import Request
from voroprune.pipeline.result import Shrunk
from voroprune.pipeline.sample_metrics import SampleMetrics
from voroprune.pipeline.store import store, store_smaller
from voroprune.pipeline.survey import take_survey
from voroprune.runtime.engine import Engine
from voroprune.stores.local import TooLargeError


def run(source: Source, request: Request, engine: Engine) -> Shrunk:
    """Shrink an open source. Only survey, rank and reduce read all of it."""
    survey = take_survey(source, engine, request.needs, request.recogniser, request.has_profile)
    is_second = check_history(survey, request)
    method = learn(survey, request, engine)
    baseline = search_full(survey, request, engine)
    metrics = SampleMetrics(survey, request.settings, engine.workers.threads)

    ranked = rank(survey, method, request, engine)
    ranked = apply_error_cap(ranked, request)
    choice = choose_cut(ranked, request, baseline, metrics)
    reducer = calibrate(ranked, request.budget, choice.cut)

    try:
        output = store(reduce(ranked, reducer), ranked, reducer, request, baseline, is_second)
    except TooLargeError as error:  # the sample that `size` was estimated on was not typical
        reducer, output = store_smaller(error, ranked, request, baseline, is_second)

    report = make_report(ranked, reducer, output, request, choice, baseline, metrics)
    return Shrunk(output.content, report, output.profile, output.record, request.privacy)
