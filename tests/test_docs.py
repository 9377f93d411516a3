"""The docs' examples run as they are printed."""

import re
import shlex

import pytest
from click.testing import CliRunner

from daskelm.cli import main
from tests.helpers import ROOT, run_python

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
            words = shlex.split(line, comments=True)
            if "--memory-limit" in words:  # which would count all that the tests hold
                result = run_python("-m", "daskelm", *words)
                assert result.returncode == 0, result.stderr
            else:
                result = CliRunner().invoke(main, words)
                assert result.exit_code == 0, result.output
