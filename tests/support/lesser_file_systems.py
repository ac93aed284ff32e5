"""Has the kernel refuse some system calls to a program, as a lesser file system does.

`python lesser_file_systems.py CALL,... PROGRAM...`. Injection by strace would slow each forked process severalfold.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

# Each call's error, and its numbers on x86-64 and on ARM. Plain renames use other calls on both.
_CALLS = {
    "renameat2": (errno.EINVAL, {"x86_64": [316], "aarch64": [276]}),
    "flock": (errno.ENOSYS, {"x86_64": [73], "aarch64": [32]}),
    "link": (errno.EPERM, {"x86_64": [86, 88, 265, 266], "aarch64": [36, 37]}),
}
_LOAD_NUMBER, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_FAIL, _ALLOW = 0x00050000, 0x7FFF0000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2

LIKE_NFS = (sys.executable, __file__, "renameat2,flock")
LIKE_FAT = (sys.executable, __file__, "renameat2,link")


def refuse(calls):
    steps = [(_LOAD_NUMBER, 0, 0, 0)]
    for error, numbers in map(_CALLS.get, calls):
        for number in numbers[platform.machine()]:
            steps += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL | error)]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(_PR_SET_NO_NEW_PRIVS, *map(word, (1, 0, 0, 0))) == 0
    assert prctl(_PR_SET_SECCOMP, word(_MODE_FILTER), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


if __name__ == "__main__":
    refuse(sys.argv[1].split(","))
    os.execvp(sys.argv[2], sys.argv[2:])
