"""Kills a process between any two of its changes to the file system, as a time limit or a crash may.

`python -m support.killing CHANGE LOG ARGUMENT...` runs `topomap ARGUMENT...` in that way.
"""

import os
import signal
import sys

from topomap.cli.main import main

_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.chmod"}


def kill_before(change, log):
    """Changes count from 1, so 0 is never. The file `log` grows by a byte for each."""
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def count(event, arguments):
        is_writing = event == "open" and arguments[2] & os.O_CREAT
        if (is_writing or event in _CHANGES) and "__pycache__" not in str(arguments[0]):
            os.write(descriptor, b".")
            if os.fstat(descriptor).st_size == change:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)


def run_topomap(*arguments):
    sys.argv[1:] = map(str, arguments)
    main()


if __name__ == "__main__":
    kill_before(int(sys.argv[1]), sys.argv[2])
    run_topomap(*sys.argv[3:])
