"""An object that lives in a process of its own, whose crashes, hangs and chatter do not reach the caller."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import cloudpickle

from netkiln.errors import NetkilnError

Held = TypeVar("Held")
Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")


class ChildError(NetkilnError):
    """The child raised an exception or died."""


class ChildTimeoutError(ChildError):
    """The child did not answer in time, and was stopped."""


class Child(Generic[Held]):
    """Holds `make()`. Unlike multiprocessing, this never imports the caller's main module again.

    >>> with Child(partial(list, "abca")) as child:
    ...     child.call(list.count, "a")
    2
    """

    def __init__(self, make: Callable[[], Held], timeout: float | None = None) -> None:
        #: The seconds that each call may take.
        self.timeout = timeout
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the caller, and the child's own children end with it
            )
        self._ask(make)

    def call(
        self, method: Callable[Concatenate[Held, Arguments], Answer], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Answer:
        """`method(held, ...)`. After a ChildError the child is gone."""
        answer: Answer = self._ask((method, args, kwargs))
        return answer

    def close(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGTERM)
            self._process.wait()
        self._pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, request: object) -> Any:
        try:
            self._pipe.send_bytes(cloudpickle.dumps(request))  # layers may hold functions that pickle cannot name
            if not self._pipe.poll(self.timeout):
                raise ChildTimeoutError(f"no answer in {self.timeout:.0f} s")
            failure, answer = self._pipe.recv()
            if failure:
                raise ChildError(failure)
        except (EOFError, ConnectionError):
            self.close()
            status = self._process.returncode
            raise ChildError(f"crashed: {signal.strsignal(-status) if status < 0 else f'status {status}'}") from None
        except BaseException:
            self.close()
            raise
        return answer


def _serve(pipe: Connection) -> None:
    try:
        held = pipe.recv()()
        pipe.send((None, None))
        while True:
            method, args, kwargs = pipe.recv()
            pipe.send((None, method(held, *args, **kwargs)))
    except Exception as error:
        pipe.send((" ".join(str(error).split()) or type(error).__name__, None))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
