"""Say so when an option is harmless but cannot be honoured."""

import logging

logger = logging.getLogger(__name__)


def warn_no_effect(option: str, reason: str) -> None:
    logger.warning("%s has no effect: %s.", option, reason)
