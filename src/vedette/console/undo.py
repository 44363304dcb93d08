"""What has been done since the console started, and how to undo each step."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from vedette.errors import VedetteError

MAX_ACTIONS = 200


class StaleError(VedetteError):
    """A refusal because what the page shows has changed since. The browser then shows the page again."""


@dataclass
class Action:
    number: int
    message: str  # "Cluster 7 is labelled scan"
    page: str  # where it was done
    query: dict[str, str]  # of that page, such as a list's filters
    reverse: Callable[[], None] | None  # None once it is undone
    after: str | None  # the number of the step before it, in the same tab
    refused: bool = False


class History:
    def __init__(self) -> None:
        self._actions: deque[Action] = deque(maxlen=MAX_ACTIONS)
        self._numbers = count(1)
        self._lock = threading.RLock()

    def add(
        self,
        message: str,
        page: str,
        reverse: Callable[[], None],
        after: str | None = None,
        query: dict[str, str] | None = None,
    ) -> int:
        with self._lock:
            self._actions.append(Action(next(self._numbers), message, page, query or {}, reverse, after))
            return self._actions[-1].number

    def latest(self, test: Callable[[Action], object]) -> Action | None:
        with self._lock:
            return next(filter(test, reversed(self._actions)), None)

    def undoable(self, number: str | None) -> Action | None:
        """That step, or the latest before it in its tab that can still be undone."""
        with self._lock:
            for action in reversed(self._actions):
                if str(action.number) == number:
                    if action.reverse and not action.refused:
                        return action
                    number = action.after
        return None

    def undo(self, number: int) -> Action:
        with self._lock:
            action = self.latest(lambda action: action.number == number)
            if action is None:
                raise VedetteError("that step is too long ago to undo from here; open the cluster or incident instead")
            if action.reverse:
                try:
                    action.reverse()
                except VedetteError as error:
                    action.refused = True
                    raise StaleError(str(error)) from error
                action.reverse = None
            return action
