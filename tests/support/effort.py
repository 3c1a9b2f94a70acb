"""Count the pages that the first stage has scored exactly."""

import math
import statistics

from colpali_rag.quantization import budget, first_stage


def spy_on_rescoring(mocker):
    """Returns a function that gives the median so far. A search that gave up and scored all counts as endless."""
    # The tests' pages are so small that exact search would always be chosen.
    mocker.patch.object(budget, "_WASTE", math.inf)
    spy = mocker.spy(first_stage, "_rescore")
    return lambda: statistics.median(len(scored) if enough else math.inf for scored, enough in spy.spy_return_list)
