"""The docs' examples run as they are printed."""

import re
import shlex

import pytest
from click.testing import CliRunner

from daskelm.cli import main
from tests.helpers import ROOT

BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
PAGES = [p for p in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if "```python" in p.read_text()]


@pytest.mark.filterwarnings("ignore::daskelm.errors.SelectionWarning")
@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_examples(page, here):
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^daskelm (.*)", code, re.MULTILINE):
            result = CliRunner().invoke(main, shlex.split(line, comments=True))
            assert result.exit_code == 0, result.output
