import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from slatewise.cli import build
from slatewise.settings import Settings
from tests.docs import settings_page
from tests.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_tutorials_commands_run(tmp_path):
    script = "\n".join(blocks(ROOT / "docs" / "tutorial.md", "sh"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    for expected in (
        "Version 1 is in service",
        "won, with",
        "ok   model server: 127.0.0.1",
        '"strategy":"full"',
    ):
        assert expected in result.stdout
    assert "degraded" not in result.stdout
    assert (tmp_path / "report.html").exists()
    assert not (tmp_path / ".slatewise" / "up.json").exists()


def test_the_references_are_up_to_date():
    assert settings_page.PAGE.read_text() == settings_page.page(), "run python -m tests.docs.settings_page"
    listed = set(re.findall(r"`([a-z-]+)[ `]", (ROOT / "docs" / "commands.md").read_text()))
    assert set(typer.main.get_command(build()).commands) <= listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_example_settings_are_valid(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
    for example in blocks(page, "toml"):
        Settings(**tomllib.loads(example))
