"""One progress bar for threads and clusters, and the means by which running tasks are stopped.

Leaves report after each batch. dask's own callbacks would see only whole tasks, and never fire
under distributed.
"""

import sys
import threading
import time
import uuid
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from daskelm.engine import settings

if TYPE_CHECKING:
    from distributed import Client

_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{unit}, {rate_fmt}, {remaining} left"
_REPORT_INTERVAL = 0.2  # seconds between reports from a worker


class Progress:
    """Counts the rows that a job has done. A task on a worker gets a `_Reporter` in its place."""

    def __init__(
        self, name: str, total: int, client: "Client | None", unit: str = " rows", waited: float = 0
    ) -> None:
        """Open a bar that counts up to `total`. With an empty name, there is no bar.

        `waited` is the seconds that the user has spent on earlier passes of the job. They count
        towards the delay before a bar appears.
        """
        self._bar = _open_bar(name, total, unit, waited) if name else None
        self._client = client if self._bar is not None else None
        self._topic = f"daskelm-progress-{uuid.uuid4().hex}"
        # The row that each leaf has reached, by its start, so a leaf that is run again counts once.
        self._reached: dict[int, int] = {}
        self._lock = threading.Lock()
        self._stopped = False

    @classmethod
    def hidden(cls) -> Self:
        """Return one that has no bar, for a pass that is a small part of what another bar shows."""
        return cls("", 0, None)

    def __enter__(self) -> Self:
        if self._client:
            self._client.subscribe_topic(self._topic, lambda event: self._count(*event[1]))
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._client:
            with suppress(Exception):  # a lost connection must not hide the error that it caused
                self._client.unsubscribe_topic(self._topic)
        with self._lock:
            if self._bar is not None:
                self._bar.close()

    def stop(self) -> None:
        """Make every leaf in this process give up at its next batch."""
        self._stopped = True

    def advance(self, count: int) -> None:
        """Count work that no leaf reports, such as the rows that an earlier run has done."""
        if self._bar is not None:
            self._bar.update(count)

    def report(self, start: int, reached: int, stop: int) -> None:
        """Note that the leaf from `start` to `stop` has reached this row."""
        self.raise_if_stopped()
        self._count(start, reached)

    def raise_if_stopped(self) -> None:
        """Raise a CancelledError if the job has ended or failed."""
        if self._stopped:
            raise CancelledError

    def _count(self, start: int, reached: int) -> None:
        with self._lock:
            n_new_rows = reached - self._reached.get(start, start)
            if self._bar is not None and n_new_rows > 0:
                self._reached[start] = reached
                self._bar.update(n_new_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a `_Reporter`, since the bar stays in this process."""
        return _Reporter, (self._topic if self._client else None,)


class _Reporter:
    """Stands for a `Progress` in another process, and sends it reports through the scheduler."""

    def __init__(self, topic: str | None) -> None:
        self._topic = topic
        self._next_report_time = 0.0

    def raise_if_stopped(self) -> None:
        """Do nothing, since a task in another process cannot be told to stop."""

    def report(self, start: int, reached: int, stop: int) -> None:
        if self._topic and (reached == stop or time.monotonic() > self._next_report_time):
            from distributed import get_worker

            self._next_report_time = time.monotonic() + _REPORT_INTERVAL
            get_worker().log_event(self._topic, (start, reached))


def _open_bar(name: str, total: int, unit: str, waited: float) -> Any:
    """Return a tqdm bar, or None if the settings say that none is to be shown here."""
    setting = settings.progress()
    in_notebook = _is_in_notebook()
    is_automatic = setting == "auto"
    if not setting:
        return None
    if is_automatic and not in_notebook and not (sys.stderr and sys.stderr.isatty()):
        return None
    if in_notebook and find_spec("ipywidgets"):
        from tqdm.notebook import tqdm
    else:
        from tqdm import tqdm
    return tqdm(
        desc=name,
        total=total,
        unit=unit,
        unit_scale=True,
        bar_format=_FORMAT,
        dynamic_ncols=True,
        smoothing=0.1,
        miniters=1,
        leave=False,
        delay=max(0.5 - waited, 0) if is_automatic else 0,  # quick jobs show nothing
    )


def _is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")
