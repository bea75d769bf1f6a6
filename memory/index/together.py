"""Lets threads share a call that costs little more for many than for one."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")


class Together(Generic[Item, Value]):
    """One call is under way at a time. The next takes all that was asked meanwhile."""

    def __init__(self, most: int | None = None) -> None:
        self._most = most
        self._waiting: list[tuple[Item, Future[Value]]] = []
        self._is_calling = False
        # With a plain lock, a thread that has its answer could be kept waiting by newer ones.
        self._changed = threading.Condition()

    def ask(self, item: Item, call: Callable[[list[Item]], Sequence[Value]]) -> Value:
        """`call` gives a value for each item. Any of the waiting threads' may be the one used."""
        outcome: Future[Value] = Future()
        with self._changed:
            self._waiting.append((item, outcome))
        while taken := self._turn_unless_done(outcome):
            try:
                answered = list(zip(taken, call([one for one, _ in taken]), strict=True))
            except BaseException as error:
                self._fail(taken, error)
            else:
                for (_, waiting), value in answered:
                    waiting.set_result(value)
            finally:
                with self._changed:
                    self._is_calling = False
                    self._changed.notify_all()
        return outcome.result()

    def _turn_unless_done(self, outcome: Future[Value]) -> list[tuple[Item, Future[Value]]]:
        with self._changed:
            self._changed.wait_for(lambda: outcome.done() or not self._is_calling)
            if outcome.done():
                return []
            self._is_calling, taken = True, self._waiting[: self._most]
            del self._waiting[: self._most]
            return taken

    def _fail(self, taken: list[tuple[Item, Future[Value]]], error: BaseException) -> None:
        """Those that wait fail too, or each call would wait out a timeout of its own."""
        with self._changed:
            failed, self._waiting = taken + self._waiting, []
        for _, outcome in failed:
            outcome.set_exception(error)
