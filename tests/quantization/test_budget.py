import numpy as np
import pytest

from colpali_rag.quantization import budget, first_stage
from colpali_rag.util.vectors import unit

pytestmark = pytest.mark.slow


def noise(seed, rows):
    return unit(np.random.default_rng(seed).standard_normal((rows, 32)))


@pytest.fixture
def unstructured(index):
    index.add_vectors("noise", [noise(seed, 6) for seed in range(600)])
    return index


def test_small_pages_are_all_scored_in_one_call(unstructured, mocker):
    rescoring = mocker.spy(first_stage, "_rescore")
    assert unstructured.search(noise(1000, 4), 5) == unstructured.search(noise(1000, 4), 5, exact=True)
    assert unstructured.info()["agreement"] is not None
    assert not rescoring.called


def test_a_first_stage_that_runs_out_of_budget_scores_the_rest(unstructured, mocker):
    mocker.patch.object(budget.Budget, "allows_a_start", return_value=True)
    mocker.patch.object(budget.Budget, "pays_to_list", return_value=True)
    mocker.patch.object(budget.Budget, "pays_to_score", side_effect=[True, False])
    rescoring = mocker.spy(first_stage, "_rescore")
    assert unstructured.search(noise(1000, 4), 5) == unstructured.search(noise(1000, 4), 5, exact=True)
    scored, is_enough = rescoring.spy_return
    assert scored
    assert not is_enough
