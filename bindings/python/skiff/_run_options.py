"""ONNX Runtime's RunOptions."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from ._errors import Cancelled, Unsupported
from ._session_options import ConfigEntries


class RunOptions:
    """Only `terminate` has an effect."""

    __slots__ = (
        "_cancels",
        "_entries",
        "_lock",
        "_terminate",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries = ConfigEntries()
        self._terminate = False
        self._cancels: list[Callable[[], None]] = []  # one for each run in progress
        self._lock = threading.Lock()

    @property
    def terminate(self) -> bool:
        """While it is set, runs with these options raise Cancelled, those in progress too."""
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = bool(value)
        if value and self._cancels:
            threading.Thread(target=self._cancel_runs, daemon=True).start()

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entries[key]

    def add_active_adapter(self, adapter: object, /) -> NoReturn:
        raise Unsupported("Skiff cannot apply a LoRA adapter; merge it into the model's weights")

    def _cancel_runs(self) -> None:
        # A session forgets a cancellation that comes just before it starts, so one is not enough.
        while self._terminate and self._cancels:
            with self._lock:
                for cancel in self._cancels:
                    cancel()
            time.sleep(0.001)

    @contextmanager
    def _watching(self, cancel: Callable[[], None]) -> Iterator[None]:
        """Encloses a run. `cancel` is never called afterwards, when it could end another's."""
        with self._lock:
            self._cancels.append(cancel)
        try:
            if self._terminate:
                raise Cancelled("the run was cancelled: terminate is set in its RunOptions")
            yield
        finally:
            with self._lock:
                self._cancels.remove(cancel)
