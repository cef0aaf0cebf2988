"""Signals that ask a process to end."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

# From `kill` or a service manager, from a terminal that closes, and from Windows' Ctrl-Break.
_ENDING = ("SIGTERM", "SIGHUP", "SIGBREAK")


class Terminated(KeyboardInterrupt):
    """Whatever cleans up after Ctrl-C, here or in a library, does so after this too."""

    def __init__(self, number: int) -> None:
        self.number = number


def exit_status(interrupt: KeyboardInterrupt) -> int:
    """As a shell reports a process that the signal ended."""
    return 128 + (interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT)


@contextmanager
def handling(
    names: Iterable[str], handler: Callable[[int, object], None] | signal.Handlers
) -> Iterator[None]:
    """Within the block, handle those of the signals that this system has."""
    with ExitStack() as stack:
        for number in _present(names):
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Raise `Terminated` where a signal would end the process on the spot, and leave its drafts and workers.

    A signal that is ignored, as under `nohup`, or that the caller handles, is left as it is.
    """
    fatal = [each.name for each in _present(_ENDING) if signal.getsignal(each) == signal.SIG_DFL]
    with handling(fatal if threading.current_thread() is threading.main_thread() else (), _terminate):
        yield


def _present(names: Iterable[str]) -> list[signal.Signals]:
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


def _terminate(number: int, _frame: object) -> None:
    # `timeout` sends its signal twice, and the second must not cut the cleaning short.
    if not isinstance(sys.exception(), KeyboardInterrupt):
        raise Terminated(number)
