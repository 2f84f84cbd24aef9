"""What a child asks of Linux before its program starts. Python has no call for either, and each may be refused."""

import ctypes
import os
import platform
import signal
import struct
import sys
from collections.abc import Callable

_PR_SET_PDEATHSIG = 1
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SCHED_ATTR = struct.Struct("=IIQiIQQQ")
_LONG_SLICE_NANOSECONDS = 10_000_000


def preparation(orphan_signal: signal.Signals, *, is_background: bool) -> Callable[[], None] | None:
    if sys.platform != "linux":
        return None
    libc = ctypes.CDLL(None)
    prctl, syscall = libc.prctl, libc.syscall
    number = _SCHED_SETATTR.get(platform.machine()) if is_background else None
    # From Linux 6.12, a process that wakes takes the core from one with a longer slice. Their shares stay equal.
    policy, nice = os.sched_getscheduler(0), os.nice(0)
    long_slice = _SCHED_ATTR.pack(_SCHED_ATTR.size, policy, 0, nice, 0, _LONG_SLICE_NANOSECONDS, 0, 0)

    def prepare() -> None:
        prctl(_PR_SET_PDEATHSIG, orphan_signal.value)
        if number:
            syscall(number, 0, long_slice, 0)

    return prepare
