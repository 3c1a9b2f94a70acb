"""One retry policy for every server that the package calls."""

import random

import tenacity

RETRY_STATUSES = frozenset({408, 429, *range(500, 600)})
_LONGEST_WAIT = 30


class TransientError(Exception):
    """A failure that may pass: a dropped connection, a timeout, 429 or 5xx."""

    def __init__(self, message: str, retry_after: object = None) -> None:
        super().__init__(message)
        self.retry_after = float(str(retry_after)) if str(retry_after).isdecimal() else None


def retrying(retries: int) -> tenacity.Retrying:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        stop=tenacity.stop_after_attempt(retries + 1),
        wait=_wait,
        reraise=True,
    )


def _wait(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome.exception() if state.outcome else None, "retry_after", None)
    backoff = 0.25 * 2**state.attempt_number * random.uniform(0.5, 1)
    return float(min(backoff if asked is None else asked, _LONGEST_WAIT))
