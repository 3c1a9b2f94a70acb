"""An option of `load_encoder` is honoured, or named in a warning. None is dropped in silence."""

import shutil
from dataclasses import asdict

import httpx
import pytest

from colpali_rag import InputError, download_model, load_encoder
from colpali_rag.types import ModelInfo
from tests.support.forks import stopped_in

URL = "http://127.0.0.1:8765"


@pytest.fixture
def service(mocker):
    info = ModelInfo("someone/model", revision="abc", base_revision="def", resolution=512)
    described = {"info": asdict(info), "page_edge": 512, "probe": {}}
    return mocker.patch("httpx.Client.request", return_value=httpx.Response(200, json=described))


@pytest.fixture
def folder(tmp_path):
    """Enough of a checkpoint to be found and copied, though not to run."""
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "idefics3"}')
    (folder / "model.safetensors").touch()
    return folder


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("device", "cuda"),
        ("dtype", "float16"),
        ("batch_size", 2),
        ("max_gpu_memory", "2GB"),
        ("trust_remote_code", True),
        ("revision", "other"),
        ("base_revision", "other"),
    ],
)
def test_an_option_that_a_service_decides_is_named(service, caplog, name, value):
    assert load_encoder(URL, **{name: value}).info.kind == "service"
    assert f"{name} has no effect" in caplog.text


def test_what_a_service_already_does_passes_quietly(service, caplog):
    load_encoder(URL, revision="abc", base_revision="def", resolution=512, device="auto", api_key="key")
    assert not caplog.text


def test_credentials_in_a_url_are_refused_before_anything_is_sent_or_logged(service, caplog):
    with pytest.raises(InputError, match="credentials"):
        load_encoder("http://me:secret@127.0.0.1:8765", device="cpu")
    assert not service.called
    assert "secret" not in caplog.text


def test_a_folder_has_no_other_revision(folder, tmp_path, caplog):
    download_model(folder, tmp_path / "copy", revision="v2")
    assert "revision has no effect" in caplog.text


def test_the_revision_that_a_folder_was_downloaded_at_passes_quietly(folder, tmp_path, caplog):
    (folder / "colpali_rag.json").write_text('{"revision": "abc"}')
    download_model(folder, tmp_path / "copy", revision="abc")
    assert not caplog.text


def test_of_two_downloads_to_one_folder_the_second_is_refused(folder, tmp_path, monkeypatch):
    target = tmp_path / "models" / "copy"
    first = stopped_in(monkeypatch, shutil, "copyfile", lambda: download_model(folder, target))
    with first, pytest.raises(InputError, match="Another download"):
        download_model(folder, target)
    assert {path.name for path in target.iterdir()} == {"config.json", "model.safetensors", "colpali_rag.json"}
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "value"), [("api_key", "secret"), ("max_gpu_memory", "2GB"), ("base_revision", "v2")])
def test_an_option_that_a_local_model_cannot_use_is_named(merged, caplog, name, value):
    load_encoder(merged, device="cpu", **{name: value})
    assert f"{name} has no effect" in caplog.text
    assert "secret" not in caplog.text
