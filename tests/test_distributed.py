import json
import os
import subprocess
import sys

import pytest

from colpali_rag import InputError, PageIndex
from colpali_rag.distributed import _gpu_share, add_with_ray
from colpali_rag.errors import UnknownOptionError
from tests.support import ROOT
from tests.support.colours import ColourEncoder, contents, write

pytest.importorskip("ray", reason="needs the ray extra")

DRIVER = """
import json, os, sys, dataclasses, ray
from colpali_rag.distributed import add_with_ray
from tests.support.colours import ColourEncoder, key_of

docs, marker, place = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])

class Mortal(ColourEncoder):
    def encode_pages(self, images):
        if 57 in map(key_of, images) and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), 9)
        return super().encode_pages(images)

ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
report = add_with_ray(docs, workers=2, root=docs, metadata={"a": 1}, model=Mortal(), image_size=64, **place)
json.dump(dataclasses.asdict(report), open(marker + ".json", "w"))
"""


@pytest.mark.slow
def test_a_run_that_loses_a_worker_equals_a_plain_run(on_server, index, tmp_path):
    docs, marker = tmp_path / "docs", tmp_path / "killed"
    for number in range(8):
        write(docs / f"{number}.pdf", *range(10 * number, 10 * number + 10))
    (docs / "bad.pdf").write_text("<html>")
    (docs / ".hidden").touch()
    command = [sys.executable, "-c", DRIVER, docs, marker, json.dumps(on_server)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Loopback only.
    subprocess.run(command, env=environment, check=True, timeout=600)
    assert marker.exists()

    plain = index.add(docs, root=docs, metadata={"a": 1})
    reported = json.loads(marker.with_suffix(".json").read_text())
    assert reported == {name: [vars(entry) for entry in entries] for name, entries in vars(plain).items()}
    with PageIndex(**on_server, model=ColourEncoder()) as spread:
        assert spread.documents() == index.documents() and contents(spread) == contents(index)
        ours, theirs = ({hit.page.id: hit.score for hit in each.search("57", 100)} for each in (spread, index))
        assert ours == pytest.approx(theirs, abs=1e-3)


def test_every_worker_has_a_place_on_one_gpu():
    for gpus in range(1, 9):
        for workers in range(1, 50):
            on_each = 10_000 // round(_gpu_share(workers, gpus) * 10_000)
            assert (on_each - 1) * gpus < workers <= on_each * gpus  # And no GPU is fuller than it must be.
    assert _gpu_share(3, 0) == 0


def test_an_embedded_index_is_refused(tmp_path):
    with pytest.raises(InputError, match="Qdrant server"):
        add_with_ray(tmp_path, str(tmp_path / "index"))


@pytest.mark.parametrize(
    ("option", "error"), [({"compresion": "none"}, UnknownOptionError), ({"workers": -1}, InputError)]
)
def test_a_bad_option_is_refused_before_any_work(tmp_path, mocker, option, error):
    opening = mocker.patch("colpali_rag.distributed.PageIndex", side_effect=AssertionError("opened the index"))
    (name,) = option
    with pytest.raises(error, match=name):
        add_with_ray(tmp_path, "http://qdrant.invalid", **option)
    opening.assert_not_called()
