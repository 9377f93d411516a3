"""Measures the peak memory of a real `daskelm` process."""

import tempfile
from pathlib import Path

import pytest

from tests.helpers import run_python

needs_proc = pytest.mark.skipif(
    not Path("/proc/self/status").exists(), reason="the peak is read from Linux's /proc"
)

# The process reads its own high-water mark. getrusage would count the memory of its parent too.
_MEASURED_MAIN = """
import pathlib, sys
from daskelm.cli import main

try:
    main(sys.argv[2:], prog_name="daskelm")
finally:
    pathlib.Path(sys.argv[1]).write_text(pathlib.Path("/proc/self/status").read_text())
"""


def peak_memory(arguments):
    """Run `daskelm ARGUMENTS`, which must succeed, and return its peak resident memory in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        status = Path(folder, "status")
        done = run_python("-c", _MEASURED_MAIN, status, *arguments)
        assert done.returncode == 0, done.stderr
        fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
    return 1024 * int(fields["VmHWM"].split()[0])
