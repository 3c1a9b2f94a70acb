"""Fuse visual and text scores without sinking the pages that have no text."""

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]


def fuse(visual: Scores, text: Scores, scanned: NDArray[np.bool_]) -> Scores:
    """Sum the two scores, each stretched to run from 0 to 1.

    A scan is given the text score that its visual rank would earn among the pages that have text.
    """
    text = text.copy()
    if scanned.any() and not scanned.all():
        expected = np.interp(visual[scanned], np.sort(visual[~scanned]), np.sort(text[~scanned]))
        text[scanned] = np.maximum(text[scanned], expected)
    return _stretched(visual) + _stretched(text)


def _stretched(scores: Scores) -> Scores:
    stretched: Scores = (scores - scores.min()) / max(float(np.ptp(scores)), 1e-9)
    return stretched
