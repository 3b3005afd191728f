"""Sleep in a kernel. CPython's locks time out on every platform, and need no GIL."""

from numba import types

from pplatent._jit.numba import kernel

_new_lock = types.ExternalFunction("PyThread_allocate_lock", types.voidptr())
_acquire = types.ExternalFunction(
    "PyThread_acquire_lock_timed", types.intc(types.voidptr, types.longlong, types.intc)
)
_release = types.ExternalFunction("PyThread_release_lock", types.void(types.voidptr))
_free = types.ExternalFunction("PyThread_free_lock", types.void(types.voidptr))


@kernel
def sleep(microseconds: int) -> None:
    lock = _new_lock()
    _acquire(lock, 0, 0)
    _acquire(lock, microseconds, 0)
    _release(lock)
    _free(lock)
