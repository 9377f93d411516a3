"""Builds dask graphs task by task."""

import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dask.task_spec import DataNode, Task, TaskRef

from daskelm.engine.broadcast import broadcast

if TYPE_CHECKING:
    from distributed import Client


class Graph(dict[Any, Any]):
    """A dask graph whose keys are unique, and begin with the names that the dashboard shows."""

    def __init__(self, client: "Client | None") -> None:
        self._client = client
        self._token = uuid.uuid4().hex

    def add_task(self, name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        """Add a call of the function, whose arguments may refer to other nodes."""
        key = self._new_key(name)
        self[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def add_value(self, name: str, value: Any) -> TaskRef:
        """Add a value as one node, so that a worker is sent it once for all its tasks."""
        if self._client and (future := broadcast(self._client, name, value)):
            self[future.key] = future
            return TaskRef(future.key)
        key = self._new_key(name)
        self[key] = DataNode(key, value)
        return TaskRef(key)

    def _new_key(self, name: str) -> tuple[str, int]:
        return f"{name.replace(' ', '_')}-{self._token}", len(self)
