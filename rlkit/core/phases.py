"""Lets a long iteration say what it is doing, and be paused there after Ctrl-C."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

_listener = contextvars.ContextVar[Callable[[str], None] | None]("listener", default=None)


class Paused(Exception):
    """The iteration has stopped in a state from which it can be saved, and go on exactly."""


def announce(phase: str) -> None:
    """May raise `Paused`. Every caller on the way must then keep or undo what it has done."""
    if (listener := _listener.get()) is not None:
        listener(phase)


@contextlib.contextmanager
def listening(listener: Callable[[str], None] | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def without_pauses() -> contextlib.AbstractContextManager[None]:
    """Passes the phases on, for work that cannot be left halfway."""
    outer = _listener.get()

    def listener(phase: str) -> None:
        with contextlib.suppress(Paused):
            if outer is not None:
                outer(phase)

    return listening(listener)
