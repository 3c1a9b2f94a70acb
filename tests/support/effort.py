"""Count the pages that the first stage has scored exactly."""

import math
import statistics

from colpali_rag.quantization import first_stage


def spy_on_rescoring(mocker):
    """Returns a function that gives the median so far. A search that gave up and scored all counts as endless."""
    spy = mocker.spy(first_stage, "_rescore")
    return lambda: statistics.median(math.inf if scored is None else len(scored) for scored in spy.spy_return_list)
