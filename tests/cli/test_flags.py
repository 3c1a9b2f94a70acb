import pytest
import typer

import colpali_rag
from colpali_rag.cli import app
from colpali_rag.types import Entry


def test_version(cli):
    assert cli("--version") == f"colpali-rag {colpali_rag.__version__}\n"


def test_every_argument_and_flag_has_help():
    root = typer.main.get_command(app)
    parameters = [(command.name, each) for command in [root, *root.commands.values()] for each in command.params]
    assert len(parameters) > 100
    assert [(command, each.name) for command, each in parameters if not each.help] == []


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        (["--workers", 2], "--workers has no effect without --ray"),
        (["--allow-empty"], "--allow-empty has no effect without --sync"),
        (["--grpc-port", 7000], "--grpc-port has no effect without a Qdrant server"),
    ],
)
def test_a_flag_with_no_effect_warns_and_the_command_still_runs(cli, tmp_path, mocker, flags, warning):
    mocker.patch.object(colpali_rag.PageIndex, "add", return_value=colpali_rag.Report(unchanged=[Entry("a.pdf")]))
    assert cli("index", "a.pdf", "--json", *flags)["failed"] == []
    assert warning in cli.stderr


def test_a_variable_set_for_other_commands_does_not_warn(cli, monkeypatch):
    cli("plan", "--pages", 10, "--model", "mine", "--vectors-per-page", 700, "--dim", 128)
    assert "--model has no effect without --measure" in cli.stderr
    monkeypatch.setenv("COLPALI_RAG_MODEL", "mine")
    cli("plan", "--pages", 10, "--vectors-per-page", 700, "--dim", 128)
    assert cli.stderr == ""


def test_a_malformed_answer_server_is_one_message(cli):
    assert cli("serve", "--base-url", "http://[::1", "--llm", "vlm", code=1).startswith("Error: This URL is malformed")
