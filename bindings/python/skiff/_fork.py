"""Locks that are free in a forked child, where the thread that held one would never release it."""

import os
import threading
import weakref

_locks: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()
_adding = threading.Lock()


class _Held(threading.local):
    def __init__(self) -> None:
        self.locks: list[threading.Lock] = []


_held = _Held()


def fork_safe_lock() -> threading.Lock:
    """A lock that os.fork() waits for. A thread may hold only one of these at a time."""
    lock = threading.Lock()
    with _adding:
        _locks.add(lock)
    return lock


def _acquire(lock: threading.Lock) -> None:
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
