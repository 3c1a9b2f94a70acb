from contextlib import ExitStack

import httpx
import pytest

from tests.support.servers import serving


@pytest.fixture
def connect(index):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            httpx.Client(base_url=stack.enter_context(serving(index, **settings)), timeout=120)
        )
