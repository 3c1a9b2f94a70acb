import numpy  # noqa: F401  (It loads the BLAS.)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from colpali_rag.util.parallel import in_parallel, single_threaded_blas


def numpy_threads(_=None):
    return [each["num_threads"] for each in threadpool_info() if "numpy" in each["filepath"]]


def test_the_programs_own_limit_comes_back_after_overlapping_and_failing_work():
    if not numpy_threads():
        pytest.skip("this numpy has a BLAS whose threads cannot be set")
    with threadpool_limits(2, user_api="blas"):
        assert in_parallel(numpy_threads, range(3)) == [[1]] * 3
        first, second = single_threaded_blas(), single_threaded_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        with pytest.raises(ZeroDivisionError):
            in_parallel(lambda number: 1 / number, range(3))
        assert numpy_threads() == [2]
