import numpy as np
import pytest

from colpali_rag import PageIndex, read_pages
from colpali_rag.evaluation.capacity import PageProfile, plan
from tests.support import SAMPLE, disk_bytes


@pytest.mark.parametrize("compression", [pytest.param("none", marks=pytest.mark.slow), "compact"])
def test_the_plan_predicts_a_real_indexs_size(compression, tmp_path):
    slides, random = list(read_pages(SAMPLE)), np.random.default_rng(0)
    images = [slide.image() for slide in slides]
    with PageIndex(tmp_path, compression=compression) as index:
        for number in range(3):
            vectors = [random.standard_normal((700, 128)) for _ in range(20)]
            index.add_vectors(str(number), vectors, texts=[slide.text for slide in slides] * 4, images=images * 4)
    page = PageProfile(700, 128, np.mean([len(s.jpeg()) for s in slides]), np.mean([len(s.text) for s in slides]))
    assert plan(60, page)["sizes"][compression]["disk"] == pytest.approx(disk_bytes(tmp_path), rel=0.15)
