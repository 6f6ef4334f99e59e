"""Locks that are free in a forked child, where the thread that held one would never release it."""

from __future__ import annotations

import os
import threading
import weakref

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_adding = threading.RLock()


class _Held(threading.local):
    def __init__(self) -> None:
        self.locks: list[threading.RLock] = []


_held = _Held()


def fork_safe_lock() -> threading.RLock:
    """A lock that os.fork() waits for. A thread may hold only one of these at a time.

    It is reentrant, since a signal handler may fork while its own thread holds it.
    """
    lock = threading.RLock()
    with _adding:
        _locks.add(lock)
    return lock


def _acquire(lock: threading.RLock) -> None:
    lock.acquire()
    _held.locks.append(lock)


def _acquire_all() -> None:
    _acquire(_adding)
    for lock in list(_locks):
        _acquire(lock)


def _release_all() -> None:
    while _held.locks:
        _held.locks.pop().release()


os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
