"""A child process that serves on loopback and never outlives its parent."""

import errno
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from slatewise.errors import SlatewiseError

LOOPBACK = "127.0.0.1"
_START_SECONDS = 180
_STOP_SECONDS = 20


class NotInstalled(SlatewiseError):
    """A program that a local service needs cannot be had on this machine."""


class Service:
    """Runs `command` while it is entered, with its output in `log`. It is up once it has printed `ready`."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        address: str,
        ready: str,
        log: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.address, self.log = name, address, log
        self._command, self._ready, self._environment = command, ready, environment or {}
        self._running: tuple[subprocess.Popen[bytes], subprocess.Popen[bytes]] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        assert self._running, f"{self.name} is not running"
        return self._running[0].pid

    def exit_status(self) -> int | None:
        """Its status, if it has ended by itself."""
        return self._running[0].poll() if self._running else None

    def start(self) -> None:
        """Start it, or start it again on the same address and data, and wait until it is up."""
        if self._running:
            return
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            earlier = log.tell()
            # In a session of its own, Ctrl-C does not reach it before its clients have finished.
            process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self._environment},
                start_new_session=True,
            )
        self._running = process, tether(process.pid)
        try:
            self._wait_until_up(process, earlier)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> int | None:
        """Shut it down in good order. Gives its exit status, or None if it was not running."""
        return self._end(signal.SIGTERM)

    def kill(self) -> None:
        """End it at once, as a crash would."""
        self._end(signal.SIGKILL)

    def pause(self) -> None:
        """Hang it: connections stay open, and nothing is answered."""
        os.kill(self.pid, signal.SIGSTOP)

    def resume(self) -> None:
        os.kill(self.pid, signal.SIGCONT)

    def _wait_until_up(self, process: subprocess.Popen[bytes], earlier: int) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            ended = process.poll() is not None
            output = self.log.read_bytes()[earlier:].decode(errors="replace")
            if self._ready in output:
                return
            if ended or time.monotonic() > deadline:
                last_lines = "\n".join(output.splitlines()[-15:])
                raise SlatewiseError(f"{self.name} did not start. The end of {self.log}:\n{last_lines}")
            time.sleep(0.03)

    def _end(self, how: signal.Signals) -> int | None:
        if not self._running:
            return None
        (process, watcher), self._running = self._running, None
        process.send_signal(how)
        process.send_signal(signal.SIGCONT)
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
        watcher.kill()
        watcher.communicate()
        return process.wait()


def tether(pid: int) -> subprocess.Popen[bytes]:
    """Start a watcher that kills `pid` when this process ends, however it ends. Kill it to let go.

    The watcher reads a pipe that only this process holds, and the kernel closes that even on SIGKILL.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", f"read _; kill -9 {pid}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def free_port() -> int:
    """A port below the range of outgoing connections, one of which could take it during a restart."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    continue
                raise
        return port


def program(name: str) -> str:
    """The path of a program on PATH."""
    if path := shutil.which(name):
        return path
    raise NotInstalled(f"{name} is not on PATH")
