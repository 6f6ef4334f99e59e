"""The times of runs and their steps, as the Chrome trace that ONNX Runtime's profiler writes."""

import json
import os
import threading
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from ._errors import FileError
from ._onnxruntime import CPU

# A session that is profiled for its whole life must not fill the memory.
_MOST_EVENTS = 1_000_000


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._events: list[dict[str, Any]] = []

    def add_run(self, start_ns: int, steps: Iterable[tuple[str, str, str, float, float]]) -> None:
        """For a run that has just ended. Its steps come last, after any preparing."""
        if len(self._events) >= _MOST_EVENTS:
            return
        start, end = (start_ns - self.start_ns) / 1e3, (time.time_ns() - self.start_ns) / 1e3
        steps = list(steps)
        now = end - 1e6 * sum(step[-1] for step in steps)
        for name, op, kernel, _, seconds in steps:
            facts = {"op_name": op, "provider": CPU, "kernel": kernel}
            self._add("Node", f"{name}_kernel_time", now, 1e6 * seconds, facts)
            now += 1e6 * seconds
        self._add("Session", "model_run", start, end - start, {})

    def _add(
        self, kind: str, name: str, start: float, length: float, facts: dict[str, str]
    ) -> None:
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        times = {"ph": "X", "ts": round(start), "dur": round(length)}
        self._events.append({"cat": kind, "name": name, "args": facts} | place | times)

    def write(self) -> str:
        try:
            with open(self._path, "w") as file:
                json.dump(self._events, file)
        except OSError as error:
            raise FileError(f"cannot write {self._path!r}: {error.strerror}") from None
        return self._path
