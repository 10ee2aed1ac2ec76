"""A real PostgreSQL and a real Redis of the test's own. Each keeps its address when restarted."""

import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.machine import eventually, need


class _Service:
    """It listens on a socket in a folder of its own, so no port can be taken meanwhile."""

    user = None
    crash = signal.SIGKILL

    def __enter__(self):
        # Not pytest's folder: its path is too long for a socket, and closed to other users.
        self.folder = Path(tempfile.mkdtemp(prefix="kthulu-service-"))
        self.process = None
        try:
            if self.user:
                shutil.chown(self.folder, self.user)
            self.create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def create(self):
        pass

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), stdout=output, stderr=output, cwd=self.folder, user=self.user
            )
        eventually(lambda: self.process.poll() is not None or self.answers(), 60)
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        """As a crash would: nothing is finished or saved first."""
        if self.process:
            self.process.send_signal(self.crash)
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()


class Postgres(_Service):
    user = "postgres" if os.geteuid() == 0 else None
    crash = signal.SIGQUIT

    def __init__(self, *, fsync=False):
        """Without fsync, what is committed outlasts a crash of the server but not a power cut."""
        found = [shutil.which("initdb"), *glob.glob("/usr/lib/postgresql/*/bin/initdb")]
        self.programs = Path(need(next(filter(None, found), None), "PostgreSQL")).resolve().parent
        self.fsync = fsync
        self._numbers = itertools.count(1)

    @property
    def url(self):
        return f"postgresql://kthulu@/postgres?host={self.folder}&port=5432"

    def new_database(self):
        """The address of an empty schema: a database proper is hundreds of files to copy."""
        import psycopg

        name = f"kthulu_{next(self._numbers)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}&options=-csearch_path%3D{name}"

    def create(self):
        options = ["-U", "kthulu", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        command = [self.programs / "initdb", "-D", "data", *options]
        done = subprocess.run(command, cwd=self.folder, user=self.user, capture_output=True)
        assert done.returncode == 0, done.stderr

    def command(self):
        place = ["-D", "data", "-k", self.folder, "-h", "", "-p", "5432"]
        return [self.programs / "postgres", *place, *([] if self.fsync else ["-F"])]

    def answers(self):
        import psycopg

        try:
            psycopg.connect(self.url, connect_timeout=10).close()
        except psycopg.OperationalError:
            return False
        return True


class Redis(_Service):
    def __init__(self):
        self.program = need(shutil.which("redis-server"), "redis-server")

    @property
    def url(self):
        return f"unix://{self.folder}/socket"

    def command(self):
        return [self.program, "--port", "0", "--unixsocket", self.folder / "socket", "--save", ""]

    def answers(self):
        with socket.socket(socket.AF_UNIX) as connection:
            try:
                connection.connect(str(self.folder / "socket"))
                connection.sendall(b"PING\r\n")
                return connection.recv(16).startswith(b"+PONG")
            except OSError:
                return False
