"""A GPU that is there but cannot be used. Each fault is simulated, in the words that torch has for it."""

import os
from types import SimpleNamespace

import pytest

from colpali_rag import ModelError, load_encoder

NO_CODE = "CUDA error: no kernel image is available for execution on the device"
FAULTS = {
    "old driver": ({"driver": "550.54.15"}, "version 550.*needs 580.*Upgrade"),
    "old card": ({"available": True, "kernel": NO_CODE}, "V100 is sm_70.*only for sm_75, sm_80.*Install a build"),
    "cpu build": ({"cuda": None}, "built without CUDA.*Install a CUDA build"),
    "cpu build on Windows": ({"cuda": None, "bus": False}, "built without CUDA"),
    "failed start": ({}, r"failed to start \(CUDA unknown error\).*reboot"),
    "busy card": ({"available": True, "kernel": "CUDA error: busy or unavailable\nMore"}, r"busy or unavailable\)"),
    "no driver": ({"driver": None}, "reaches no driver.*--gpus all"),
    "wrong number": ({"visible": "7"}, "CUDA_VISIBLE_DEVICES=7 names a GPU"),
}


@pytest.fixture
def devices(monkeypatch):
    from colpali_rag.encoders.local import devices

    monkeypatch.setattr(devices, "_caps", {})
    return devices


@pytest.fixture
def machine(tmp_path, monkeypatch, mocker):
    def make(bus=True, driver="580.65.06", cuda="13.0", available=False, kernel=None, visible=None):
        card = tmp_path / "pci" / "0000:01:00.0"
        card.mkdir(parents=True)
        (card / "vendor").write_text("0x10de\n")
        (card / "class").write_text("0x030200\n" if bus else "0x020000\n")  # NVIDIA makes network cards too.
        monkeypatch.setattr("colpali_rag.encoders.local.gpu.cuda._PCI_DEVICES", card.parent)
        tool = tmp_path / "nvidia-smi"
        tool.write_text(f"#!/bin/sh\necho {driver}\n" if driver else "#!/bin/sh\nexit 9\n")
        tool.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
            monkeypatch.delenv(name, raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setattr("torch.version.cuda", cuda)
        answers = {
            "is_available": available,
            "device_count": int(available),
            "current_device": 0,
            "get_device_capability": (7, 0),
            "get_device_name": "V100",
            "get_arch_list": ["sm_75", "sm_80"],
        }
        for name, answer in answers.items():
            mocker.patch(f"torch.cuda.{name}", return_value=answer)
        mocker.patch("torch.backends.mps.is_available", return_value=False)
        mocker.patch("torch.cuda.init", side_effect=RuntimeError("CUDA unknown error"))
        mocker.patch("colpali_rag.encoders.local.gpu.cuda._run_a_kernel", side_effect=kernel and RuntimeError(kernel))

    return make


@pytest.mark.parametrize(("fault", "words"), FAULTS.values(), ids=FAULTS)
def test_an_unusable_gpu_is_a_warning_if_we_chose_and_an_error_if_the_user_did(devices, machine, caplog, fault, words):
    machine(**fault)
    assert devices.choose_device("cpu").type == "cpu" and not caplog.records
    with pytest.raises(ModelError, match=words) as refusal:
        devices.choose_device("cuda")
    assert devices.choose_device(None).type == "cpu"
    (warning,) = caplog.records
    assert warning.levelname == "WARNING" and warning.args[0] in str(refusal.value)


@pytest.mark.parametrize(
    ("setting", "words"),
    [({"visible": ""}, "hides every GPU"), ({"visible": "-1"}, "hides"), ({"bus": False, "driver": None}, "No NVIDIA")],
)
def test_a_hidden_or_absent_gpu_is_no_fault(devices, machine, caplog, setting, words):
    machine(**setting)
    assert devices.choose_device(None).type == "cpu" and not caplog.records
    with pytest.raises(ModelError, match=words):
        devices.choose_device("cuda")


@pytest.mark.parametrize("kernel", [None, "CUDA error: out of memory"])
def test_a_working_gpu_is_chosen_even_if_full(devices, machine, caplog, kernel):
    machine(available=True, kernel=kernel)
    assert str(devices.choose_device(None)) == "cuda:0" and not caplog.records
    with pytest.raises(ModelError, match="sees 1 CUDA devices"):
        devices.choose_device("cuda:1")


def test_attention_on_a_gpu_builds_no_plan_for_each_shape(machine, tmp_path, request):
    from torch.backends import cuda

    machine(available=True)
    request.addfinalizer(lambda: cuda.enable_cudnn_sdp(True))
    for device in ("cpu", "cuda"):
        with pytest.raises(ModelError, match="does not exist"):
            load_encoder(tmp_path / "absent", device=device)
        assert cuda.cudnn_sdp_enabled() == (device == "cpu")
    assert cuda.flash_sdp_enabled() and cuda.mem_efficient_sdp_enabled()


@pytest.mark.parametrize("name", ["cuda:0", "mps"])
@pytest.mark.parametrize(
    ("free", "limit", "model"),
    [
        (40, None, "colqwen2"),
        (40, "20GB", "colqwen2"),
        (40, "4GB", "colSmol"),
        (40, 0.1, "colSmol"),
        (40, 4 * 2**30, "colSmol"),
        (4, "20GB", "colSmol"),
    ],
)
def test_release_1s_default_fits_the_limit(devices, mocker, name, free, limit, model):
    import torch

    mocker.patch("torch.cuda.mem_get_info", return_value=(free * 2**30, 40 * 2**30))
    mocker.patch("torch.cuda.get_device_properties", return_value=SimpleNamespace(total_memory=40 * 2**30))
    mocker.patch("torch.mps.recommended_max_memory", return_value=free * 2**30)
    mocker.patch(f"torch.{torch.device(name).type}.set_per_process_memory_fraction")
    devices.limit_memory(torch.device(name), limit)
    assert model in devices.default_model(torch.device(name))[0]
