"""Runs a command, restarts it when it dies, and stops it when standard input closes.

The owner holds the other end of that pipe, so the command ends even if the owner is killed. It
writes a byte there once the command has started well. Until then a failure is final.
"""

import os
import select
import signal
import subprocess
import sys

_CHECK_SECONDS = 0.05
_RETRY_SECONDS = 1.0  # after it has given up by itself, as Redis does on a full disk
_STOP_SECONDS = 20


class _OwnerPipe:
    has_started = False

    def is_connected(self, timeout_seconds: float) -> bool:
        """Wait up to `timeout_seconds`, and return whether the owner still holds the pipe."""
        if not select.select([sys.stdin], [], [], timeout_seconds)[0]:
            return True
        self.has_started = bool(os.read(sys.stdin.fileno(), 1))
        return self.has_started


def supervise_command(command: list[str]) -> int:
    """Run `command` until the owner's pipe closes, and return this process's exit status."""
    owner = _OwnerPipe()
    while True:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False)
        try:
            while child.poll() is None:
                if not owner.is_connected(_CHECK_SECONDS):
                    return 0
        finally:
            _stop_child(child)
        if not owner.is_connected(_RETRY_SECONDS if child.returncode > 0 else 0):
            return 0
        if not owner.has_started:
            return 1  # it refuses its settings or its files, and would again


def _stop_child(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    child.send_signal(signal.SIGCONT)
    try:
        child.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    sys.exit(supervise_command(sys.argv[1:]))
