"""The `daskelm` command. Nothing heavy is imported until a command runs."""

from daskelm.cli.commands import main

__all__ = ["main"]
