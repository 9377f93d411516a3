"""What surrounds every command: settings, the cluster, notes, and errors as one message."""

import gc
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any

import click

import daskelm
from daskelm.errors import DaskelmWarning, InputError, printable
from daskelm.storage.remote import redacted

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports those signals
_ENDING_SIGNALS = ("SIGTERM", "SIGHUP", "SIGBREAK")  # no system has all three
_ALIASES = {
    "y": "target",
    "widths": "n_hidden",
    "n_centers": "n_hidden",
    "sigmas": "sigma",
    "alphas": "alpha",
    "method": "select",
}
_ARGUMENT = re.compile(r"\b([a-z][a-z0-9_]*)=(?:True\b|'([\w.,-]+)'|([\w+-]+(?:\.\d+)?))?")


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Run a command under the options for running that it was given."""

    @wraps(function)
    def run(**options: Any) -> None:
        names = ("memory_limit", "workers", "scheduler", "checkpoint", "quiet")
        with session(**{name: options.pop(name) for name in names if name in options}):
            function(**options)

    return run


def loaded(name: str) -> Any:
    """One of daskelm's names, with the libraries that it needs.

    Their objects all stay, so looking for garbage among them would only add a quarter to the start.
    """
    modules = len(sys.modules)
    gc.disable()
    try:
        return getattr(daskelm, name)
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        gc.enable()


@contextmanager
def session(
    memory_limit: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    checkpoint: str | None = None,
    quiet: bool = False,
) -> Iterator[None]:
    try:
        with _terminable(), _notes(quiet), ExitStack() as stack:
            from daskelm.engine.settings import config

            if scheduler and workers:
                raise InputError(
                    "--workers counts local threads, so it cannot go with --scheduler."
                )
            chosen: Any = {
                "memory_limit": memory_limit,
                "workers": workers,
                "checkpoint": checkpoint,
            }
            stack.enter_context(config(**chosen, progress=False if quiet else None))
            if scheduler:
                stack.enter_context(_client(scheduler))
            yield
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may be gone
            click.echo("\nInterrupted.", err=True)
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:  # as with `| head`; Python must not try to flush again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_PIPE_CLOSED)
    except (InputError, OSError) as error:
        raise click.ClickException(_for_shell(str(error))) from error
    except MemoryError as error:
        raise click.ClickException("Out of memory. Set a lower --memory-limit.") from error
    except Exception as error:
        if not type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp")):
            raise
        raise click.ClickException(f"The storage failed: {printable(redacted(error))}") from error


def _for_shell(message: str) -> str:
    """A message in which Python's arguments, such as missing='drop', are spelled as flags."""
    flags: dict[str | None, str] = {}
    for known in click.get_current_context().find_root().command.commands.values():  # type: ignore[attr-defined]
        flags |= {p.name: p.opts[0] for p in known.params if isinstance(p, click.Option)}
    flags |= {alias: flags[name] for alias, name in _ALIASES.items()}

    def spell(match: re.Match[str]) -> str:
        name, value = match[1], match[2] or match[3]
        if value == "False" and name in flags:
            return flags[name].replace("--", "--no-")
        return match[0] if name not in flags else f"{flags[name]} {value}" if value else flags[name]

    return printable(_ARGUMENT.sub(spell, message), lines=True)


@contextmanager
def _terminable() -> Iterator[None]:
    """Treat `kill` and a closed terminal as Ctrl-C, so that half-written outputs are removed."""
    known = [getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name)]
    handlers = {number: signal.getsignal(number) for number in known}
    # A signal that is ignored, as SIGHUP is under nohup, stays so.
    caught = [number for number in known if handlers[number] != signal.SIG_IGN]

    def interrupt(*_: Any) -> None:
        for number in caught:  # a closed terminal sends two, and the second would end the cleanup
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in caught:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in caught:
            signal.signal(number, handlers[number])


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(_for_shell(record.getMessage()), err=True)


@contextmanager
def _notes(quiet: bool) -> Iterator[None]:
    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        click.echo(f"Warning: {_for_shell(str(message))}", err=True)

    log, handler = logging.getLogger("daskelm"), _Notes()
    level = log.level
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", DaskelmWarning)
            warnings.showwarning = show
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _client(scheduler: str) -> Any:
    from distributed import Client

    from daskelm.storage.files import require_existing

    is_file = scheduler.endswith(".json") or Path(scheduler).is_file()
    place = (
        {"scheduler_file": str(require_existing(scheduler))} if is_file else {"address": scheduler}
    )
    try:
        return Client(**place)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise InputError(f"Cannot reach a dask scheduler at {scheduler}: {error}") from error
