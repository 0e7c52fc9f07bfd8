"""Processes that do one run after another, so that each starts and compiles only once.

A run that crashes takes only its process with it, and has the process's flags to itself.
"""

import contextlib
import multiprocessing
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

from tqdm import tqdm

from tff_air.simulation.sweeps.jobs import Outcome

_SECONDS_TO_CHECKPOINT = 10
# TensorFlow keeps a few megabytes of each process that TFF builds.
_RUNS_IN_A_PROCESS = 250


def log_of(folder: Path) -> Path:
    """Where a run's output goes. The folder itself is the run's own."""
    return folder.with_name(f"{folder.name}.log")


class Processes:
    """As many processes as there are threads that call `attempt` at once.

    Args:
      work: A pickled `Work`.
    """

    def __init__(self, work: bytes) -> None:
        self._work = work
        self._lock = threading.Lock()
        self._idle: list[_Process] = []
        self._busy: set[_Process] = set()
        self._closed = False

    def attempt(self, index: int, folder: Path | None) -> Outcome:
        """`Work.attempt` in another process."""
        with self._lock:
            if self._closed:
                return Outcome("The sweep was stopped.")
            # One that was killed while it waited is no fault of this run.
            self._idle = [each for each in self._idle if each.child.poll() is None]
            process = self._idle.pop() if self._idle else _Process(self._work)
            self._busy.add(process)
        outcome = process.attempt(index, folder)
        if process.runs >= _RUNS_IN_A_PROCESS:
            process.end()
        with self._lock:
            self._busy.remove(process)
            self._idle.append(process)
        return outcome

    def close(self) -> None:
        """Ends every process. A run that is under way gets to save a checkpoint."""
        with self._lock:
            self._closed = True
            idle, busy = list(self._idle), list(self._busy)
        try:
            for process in busy:
                process.child.send_signal(signal.SIGINT)
            for process in busy:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.child.wait(_SECONDS_TO_CHECKPOINT)
        finally:
            for process in idle + busy:
                process.end()


class _Process:
    def __init__(self, work: bytes) -> None:
        self.runs = 0
        self._unsent = [work]
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            # Not `multiprocessing.Process`: that would run a user's script again, and a Dask
            # worker, being a daemon, may not start one.
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=_environment(),
                # Ctrl-C reaches it once, through `close`.
                process_group=0,
            )

    def end(self) -> None:
        self.child.kill()
        self.child.wait()

    def attempt(self, index: int, folder: Path | None) -> Outcome:
        self.runs += folder is not None
        try:
            if self._unsent:
                self._connection.send_bytes(self._unsent.pop())
            self._connection.send((index, folder))
            # A child of the process may keep the connection open after its death.
            while not self._connection.poll(1):
                if self.child.poll() is not None:
                    raise EOFError
            return self._connection.recv()
        except (EOFError, OSError):
            status = self.child.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            return Outcome(f"Its process ended: {cause}.", died=True)


def _environment() -> dict[str, str]:
    # Otherwise the first process would take all of a GPU's memory.
    environment = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", **os.environ}
    # Dask sets this for its workers. It has every round's large arrays mapped anew, which is slow.
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    return environment | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}


def _serve(connection: Connection) -> None:
    pickled = connection.recv_bytes()
    requests: queue.SimpleQueue[tuple[int, Path | None]] = queue.SimpleQueue()

    def listen() -> None:
        # However the sweep ends, no run may go on and keep its folder locked.
        try:
            while True:
                requests.put(connection.recv())
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    work = None
    while True:
        index, folder = requests.get()
        with open(log_of(folder) if folder else os.devnull, "ab") as log:
            for stream in sys.stdout, sys.stderr:
                os.dup2(log.fileno(), stream.fileno())
        try:
            work, pickled = work or pickle.loads(pickled), b""
        except Exception as error:
            connection.send(Outcome.of(error))
        else:
            connection.send(work.attempt(index, folder))


if __name__ == "__main__":
    # A shell that runs a sweep in the background has it ignore this signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # From Python 3.14, tqdm's default lock is a named semaphore, which `os._exit` would leak.
    tqdm.set_lock(threading.RLock())
    try:
        _serve(Connection(int(sys.argv[1])))
    except (KeyboardInterrupt, EOFError, ConnectionError):
        os._exit(1)
