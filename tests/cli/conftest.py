import json
import logging
import sys

import pytest

from colpali_rag.cli import main


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, to load torch once. Returns stdout, and stderr too if it fails."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRANSFORMERS_VERBOSITY", "error")
    logger = logging.getLogger("colpali_rag")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def run(*arguments, code=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["colpali-rag", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        out, run.stderr = capsys.readouterr()
        assert exit.value.code == code, run.stderr
        return json.loads(out) if "--json" in arguments else out + run.stderr * bool(code)

    yield run
    logger.setLevel(logging.NOTSET)
