"""What only an embedded index has: a folder."""

import json
import multiprocessing
import shutil
import subprocess
import sys

import numpy as np
import pytest

from colpali_rag import NotFoundError, PageIndex, StoreError
from tests.support import ROOT, disk_bytes
from tests.support.colours import ColourEncoder, contents, pdf, picture, vectors


@pytest.mark.own_folder
def test_one_folder_opens_twice_in_a_process(index, tmp_path, encoder):
    with PageIndex(tmp_path / "index", model=encoder) as second:
        index.add(pdf(1), name="a.pdf")
        assert second.search("1")[0].page.id == "a.pdf#page=1"
    assert index.count() == 1
    with pytest.raises(StoreError, match="closed"):
        second.count()


@pytest.mark.own_folder
@pytest.mark.slow
def test_the_command_line_works_on_an_open_folder(index, tmp_path):
    index.add(pdf(1), name="a.pdf")
    command = [sys.executable, "-m", "colpali_rag", "info", "--index", tmp_path / "index"]
    assert "colours" in subprocess.check_output(command, text=True)


@pytest.mark.own_folder
@pytest.mark.slow
@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_folder_can_be_copied_or_moved(index, tmp_path, encoder, carry):
    index.add(pdf(1, 2), name="a.pdf")
    index.close()
    with PageIndex(carry(tmp_path / "index", tmp_path / "other"), model=encoder) as other:
        assert contents(other) == {"a.pdf": [1, 2]} and other.search("2")[0].page.number == 2


@pytest.mark.own_folder
@pytest.mark.slow
def test_a_folder_deleted_while_open_can_be_made_again(index, tmp_path, encoder):
    index.add(pdf(1), name="a.pdf")
    shutil.rmtree(tmp_path / "index")
    with pytest.raises(StoreError, match="moved or deleted"):
        index.count()
    with PageIndex(tmp_path / "index", model=encoder) as again:
        again.add(pdf(2), name="b.pdf")
        assert contents(again) == {"b.pdf": [2]}


def test_a_foreign_folder_is_never_written_to(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(StoreError, match="not an index"):
        PageIndex(tmp_path)
    with pytest.raises(NotFoundError, match="no index at"):
        PageIndex(tmp_path / "typo", create=False)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.own_folder
def test_a_newer_format_is_refused_with_both_versions(index, tmp_path):
    index.close()
    (tmp_path / "index" / "colpali-rag.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(StoreError, match=r"version 99, .* version 3"):
        PageIndex(tmp_path / "index")


@pytest.mark.own_folder
@pytest.mark.slow
def test_deleting_gives_the_disk_back(index, tmp_path):
    index.add_vectors("small", [np.tile(vectors(0), 8)])
    pages = [np.tile(vectors(key, 700), 8) for key in range(200)]
    index.add_vectors("large", pages, images=[picture(1)] * 200)
    before = disk_bytes(tmp_path / "index")
    index.delete("large")
    assert before - disk_bytes(tmp_path / "index") > 0.9 * 200 * 700 * 128 * 2
    assert not list((tmp_path / "index").rglob("*.jpg"))


@pytest.mark.slow
def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from colpali_rag import PageIndex
from tests.support.colours import ColourEncoder, pdf
print(PageIndex("index", model=ColourEncoder()).add(pdf(1, 2), name="a.pdf"))
""")
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == "1 added\n"
    with PageIndex(tmp_path / "index") as index:  # It was never closed.
        assert contents(index) == {"a.pdf": [1, 2]}


def add_one(folder):
    with PageIndex(folder, model=ColourEncoder()) as index:
        index.add(pdf(1), name="a.pdf")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_daemon_process_can_index(tmp_path):
    process = multiprocessing.get_context("fork").Process(target=add_one, args=(tmp_path,), daemon=True)
    process.start()
    process.join(120)
    with PageIndex(tmp_path) as index:
        assert index.count() == 1
