"""A pool of kernel workspaces, so that one model serves any number of threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class WorkspacePool[Workspace]:
    """`list.pop` and `list.append` are atomic, so there is no lock for a fork to inherit."""

    def __init__(self, create: Callable[[], Workspace]) -> None:
        self._create = create
        self.idle: list[Workspace] = []

    def acquire(self) -> Workspace:
        """Take a workspace. Append it to `idle` to release it."""
        try:
            return self.idle.pop()
        except IndexError:
            return self._create()

    @contextmanager
    def use_workspace(self) -> Iterator[Workspace]:
        workspace = self.acquire()
        yield workspace
        self.idle.append(workspace)
