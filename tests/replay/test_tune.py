import tomllib

from typer.testing import CliRunner

from slatewise.cli import build
from slatewise.settings import Prfm


def test_tune_finds_better_settings_than_bad_ones(trained, monkeypatch):
    monkeypatch.chdir(trained.directory)
    monkeypatch.setenv("SLATEWISE_PRFM__INIT_STD", "0.5")
    result = CliRunner().invoke(build(), ["tune", str(trained.log), "--trials", "4"], catch_exceptions=False)
    before, after = (float(word) for word in result.stdout.splitlines()[1].split() if word.startswith("0."))
    assert after > max(before, 0.52)
    assert Prfm(**tomllib.loads(result.stdout)["prfm"]).init_std <= 0.1
