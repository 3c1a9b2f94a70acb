"""Published MaxSim scores in float32, from sentence-transformers' tests of pretrained multi-vector encoders."""

import numpy as np
import pytest
from PIL import Image

from colpali_rag import load_encoder

QUERIES = ["What is the variable represented on the y-axis of the graph?", "Total outlay is maximum in which year?"]
DATASET = "sentence-transformers/example-documents"
REVISION = "49f05727417edee37938141fd1dd6ad70cbcc559"
SCORES = {
    "vidore/colSmol-256M": [[18.19177, 16.21826, 11.77296, 9.81028], [9.28594, 15.07055, 10.39773, 8.11685]],
    "vidore/colqwen2-v1.0": [[13.70598, 11.19109, 11.55256, 10.34176], [7.23008, 16.20519, 6.92686, 6.34751]],
    "vidore/colqwen2.5-v0.2": [[13.86088, 12.41194, 12.14236, 11.15379], [7.20549, 14.63949, 6.95723, 7.01793]],
    "vidore/colpali-v1.3": [[22.31006, 19.91216, 19.63692, 19.06972], [5.84230, 13.27022, 6.13517, 6.68002]],
}


@pytest.mark.parametrize("name", SCORES)
def test_published_scores(name, request):
    if not request.config.getoption("--vidore"):
        pytest.skip("downloads about 20 GB; ask for it with --vidore")
    from huggingface_hub import hf_hub_download

    paths = [hf_hub_download(DATASET, f"doc{n}.jpg", repo_type="dataset", revision=REVISION) for n in range(1, 5)]
    encoder = load_encoder(name, dtype="float32")
    pages = encoder.encode_pages([Image.open(path) for path in paths])
    scores = [[(query @ page.T).max(axis=1).sum() for page in pages] for query in encoder.encode_queries(QUERIES)]
    # Our resizing is Pillow's and theirs is torchvision's. A wrong prompt moves a score by far more.
    np.testing.assert_allclose(scores, SCORES[name], atol=0.05)
