"""One copy of an environment in a process of its own."""

import contextlib
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from tfvalue.environments.copies import ParallelCopies, info_keys
from tfvalue.environments.failures import Fault
from tfvalue.errors import UsageError

SECONDS_TO_CLOSE = 5


def in_processes(make: Callable[[], Any], count: int, mask_key: str | None) -> ParallelCopies:
    try:
        pickled_maker = cloudpickle.dumps(make)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The environment's function cannot be sent to a subprocess ({error}); "
            "create what it needs inside it."
        ) from error
    copies = ParallelCopies([Process(pickled_maker, mask_key) for _ in range(count)])
    copies.owned = copies.envs
    return copies


class Process:
    """A fresh interpreter, since forking under TensorFlow's threads can hang, and
    `multiprocessing` would run the user's script again. It ends when its input closes.
    """

    def __init__(self, pickled_maker: bytes, mask_key: str | None) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the trainer, which still has to save.
        )
        self._requests = 0
        self._send((sys.path, pickled_maker, info_keys(mask_key)))

    def send_reset(self, seed: int | None) -> None:
        self._request(True, seed)

    def send_step(self, action: Any) -> None:
        self._request(False, action)

    def receive(self) -> Any:
        answered = None
        try:
            while answered != self._requests:
                answered, reply, trace = pickle.load(self._process.stdout)
        except EOFError:
            raise Fault(f"ended its process with exit code {self._process.wait()}") from None
        if trace is not None:
            fault = Fault(f"raised {reply}")
            fault.add_note(trace)
            raise fault
        return reply

    def close(self) -> None:
        try:
            self._process.communicate(timeout=SECONDS_TO_CLOSE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _request(self, is_reset: bool, argument: Any) -> None:
        self._requests += 1
        self._send((self._requests, is_reset, argument))

    def _send(self, request: tuple) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` reports a process that has died.
            self._process.stdin.write(pickle.dumps(request))
            self._process.stdin.flush()
