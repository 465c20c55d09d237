"""A real PostgreSQL that listens on a socket file only."""

import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count

import psycopg

from tests.support.real import program
from tests.support.waiting import until

_serial = count(1)


@contextmanager
def postgres():
    """Yields a function that makes an empty database and returns its address."""
    programs = program("initdb", "postgresql").resolve().parent
    # It refuses to run as root, but a user namespace lets root go by another number.
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        initdb = [programs / "initdb", "-D", f"{folder}/data", "-U", "test", "-A", "trust", "-N"]
        # As on most servers, and unlike in SQLite, text is not ordered by its bytes.
        text = ["-E", "UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        subprocess.run([*as_user, *initdb, *text], check=True, capture_output=True)
        start = [programs / "postgres", "-D", f"{folder}/data", "-k", folder, "-h", "", "-F"]
        server = subprocess.Popen([*as_user, *start], stderr=subprocess.DEVNULL)
        ready = [programs / "pg_isready", "-q", "-h", folder, "-U", "test"]

        def create():
            name = f"fleet{next(_serial)}"
            with psycopg.connect(
                host=folder, user="test", dbname="postgres", autocommit=True
            ) as db:
                db.execute(f"CREATE DATABASE {name}")
            return f"postgresql://test@/{name}?host={folder}"

        try:
            until(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")
            yield create
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()
