import io
import math
import sys

import pyarrow
import pytest
from pyarrow import parquet

from colpali_rag.evaluation import scoring, vidore
from tests.evaluation.test_dense import MINILM
from tests.support import DOOR, MODEL
from tests.support.checkpoints import save_merged
from tests.support.colours import picture
from tests.support.hub import CROSS_ENCODER, downloaded
from tests.support.servers import serving


@pytest.mark.slow
def test_eval_scores_each_kind_of_search_and_reports_bad_labels(cli, sample_archive, tmp_path):
    cli("import", sample_archive)
    rows = [f"{DOOR},sample-report.pdf,4", "hydrogen vessel,Sample-Report,3", "a,absent.pdf,1", "b,sample-report.pdf,9"]
    (tmp_path / "q.csv").write_text("\n".join(["question,file,page", *rows]))
    result = cli("eval", "q.csv", "--json")
    assert {name: row["ndcg"] for name, row in result["results"].items()} == {
        "visual": 1,
        "visual, exact": 1,
        "text": 0.5,  # The scan has no text.
        "hybrid": 1,
    }
    assert (result["questions"], result["share_of_exact"]) == (2, 1)
    assert "dense_text" not in result
    assert "absent.pdf is not in the index" in cli.stderr and "has no page 9" in cli.stderr
    assert "2 labels point to no indexed page" in cli("eval", "q.csv")


@pytest.mark.slow
def test_eval_of_a_second_place(cli, sample, sample_archive, tmp_path):
    cli("import", sample_archive)
    second = sample.search(DOOR)[1].page.number
    (tmp_path / "q.jsonl").write_text(f'{{"question": "{DOOR}", "file": "sample-report.pdf", "page": {second}}}')
    row = cli("eval", "q.jsonl", "--json")["results"]["visual"]
    assert (row["ndcg"], row["mrr"], row["recall"]) == pytest.approx((1 / math.log2(3), 0.5, 1))


@pytest.mark.slow
def test_eval_says_what_a_reranker_gains(cli, sample_archive, tmp_path):
    cli("import", sample_archive)
    (tmp_path / "q.csv").write_text(f"question,file,page\n{DOOR},sample-report.pdf,4\nhydrogen vessel,sample-report,3")
    printed = cli("eval", "q.csv", "--reranker", downloaded(CROSS_ENCODER))
    assert "visual, reranked" in printed and "nDCG by +0.000" in printed  # The scan keeps its rank.


@pytest.mark.slow
def test_eval_adds_a_dense_text_row(cli, sample, sample_archive, tmp_path):
    model = downloaded(MINILM)
    cli("import", sample_archive)
    (tmp_path / "q.csv").write_text(f"question,file,page\n{DOOR},sample-report.pdf,4\nhydrogen vessel,sample-report,3")
    result = cli("eval", "q.csv", "--text-model", model, "--json")
    assert result["results"]["dense text"]["ndcg"] == 0.5  # The scan has no text.
    assert (result["dense_text"]["pages"], result["dense_text"]["pages_without_text"]) == (sample.count(), 1)
    assert "Embedding the text" in cli.stderr
    assert f"cannot find: 1 of {sample.count()}" in cli("eval", "q.csv", "--text-model", model)


@pytest.mark.slow
def test_eval_through_a_service_gives_the_device_to_the_text_model(cli, sample, sample_archive, tmp_path):
    model = downloaded(MINILM)
    cli("import", sample_archive)
    (tmp_path / "q.csv").write_text(f"question,file,page\n{DOOR},sample-report.pdf,4")
    with serving(sample) as url:
        command = ["eval", "q.csv", "--model", url, "--device", "cpu", "--trust-remote-code"]
        cli(*command, "--text-model", model)
        assert "no effect" not in cli.stderr
        cli(*command)
        assert "device has no effect" in cli.stderr and "trust_remote_code has no effect" in cli.stderr


@pytest.mark.slow
def test_eval_refuses_a_text_model_before_other_work(cli, monkeypatch, tmp_path):
    (tmp_path / "data").mkdir()
    assert "with --text-model" in cli("eval", "data", "--text-model", "./absent", code=1)
    assert "name is empty" in cli("eval", "data", "--text-model", "", code=1)
    assert "device must be" in cli("eval", "data", "--text-model", "./absent", "--device", "abacus", code=1)
    monkeypatch.delitem(sys.modules, "colpali_rag.encoders.local.text_model")
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert "colpali-rag[st]" in cli("eval", "data", "--text-model", "./absent", code=1)
    assert not (tmp_path / "colpali-index").exists()


def save_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def image(key):
    buffer = io.BytesIO()
    picture(key).save(buffer, "PNG")
    return {"bytes": buffer.getvalue(), "path": None}


@pytest.mark.parametrize("layout", ["v1", "beir, v2", "beir, v3"])
@pytest.mark.slow
def test_vidore_layouts(cli, tmp_path, layout, index):
    data, name = tmp_path / "data", "test-00000-of-00001.parquet"
    if layout == "v1":
        rows = [("1", 1), ("also 1", 1), ("2", 2), (None, 3)]
        save_table(data / "data" / name, [{"query": q, "image": image(k), "image_filename": f"f{k}"} for q, k in rows])
        save_table(data / "data" / "train-0.parquet", [{"query": "9", "image": image(9), "image_filename": "f9"}])
    else:
        corpus, query = ("corpus-id", "query-id") if layout.endswith("2") else ("corpus_id", "query_id")
        save_table(data / "corpus" / name, [{corpus: key, "image": image(key)} for key in (1, 2, 3)])
        save_table(data / "queries" / name, [{query: n, "query": q} for n, q in enumerate(["1", "also 1", "2"])])
        pairs = [(0, 1, 1), (1, 1, 2), (2, 2, 1), (2, 3, 0)]
        save_table(data / "qrels" / name, [{query: q, corpus: c, "score": score} for q, c, score in pairs])
    result = scoring.evaluate(index, vidore.load_vidore(data, index))
    assert (index.count(), result.questions, result.results["visual"]["ndcg"], result.unmatched) == (3, 3, 1, [])

    save_merged("qwen2_vl", tmp_path / "model")
    assert cli("eval", "data", "--model", "model", "--json")["questions"] == 3
    assert "no index" in cli("info", code=1)  # The data set's pages are kept apart from the user's.


def test_plan(cli):
    result = cli("plan", "--pages", 3_600_000, "--pages-per-second", 100, "--price-per-hour", 2.5, "--json")
    assert (result["hours"], result["cost"]) == (10, 25)
    assert result["sizes"]["none"]["vectors"] == 3_600_000 * 3266 * 256 > 10 * result["sizes"]["compact"]["vectors"]
    assert "balanced" in cli("plan", "--pages", 1_000_000)
    assert "needs a rate" in cli("plan", "--pages", 10, "--price-per-hour", 1, code=1)


@pytest.mark.slow
@pytest.mark.long
def test_plan_measures_a_sample(cli, tiny, tmp_path):
    picture(1).save(tmp_path / "a.png")
    result = cli("plan", "--pages", 1000, "--measure", "a.png", "--model", MODEL, "--resolution", 512, "--json")
    assert result["page"]["vectors"] == len(tiny.encode_pages([picture(1)])[0])
    assert result["hours"] == pytest.approx(1000 / result["page"]["pages_per_second"] / 3600)
