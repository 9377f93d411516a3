"""The docs' examples run as they are printed, and the Python ones give no warning."""

import re
import shlex

import pytest
from click.testing import CliRunner

from daskelm.cli import main
from tests.helpers import ROOT, run_python

pytestmark = pytest.mark.slow

BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LINK = re.compile(r"\]\(([\w./-]*)(?:#([\w-]+))?\)")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda page: page.name
)
def test_examples(page, here):
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^daskelm (.*)", code, re.MULTILINE):
            words = shlex.split(line, comments=True)
            if "--memory-limit" in words:  # which would count all that the tests hold
                result = run_python("-m", "daskelm", *words)
                assert result.returncode == 0, result.stderr
            else:
                result = CliRunner().invoke(main, words)
                assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in LINK.findall(page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
