"""A private PostgreSQL cluster on a Unix socket, for tests and benchmarks."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "s3cr3t-p@ss/word"
PASSWORD_VARIABLE = "CHURNVIZ_TEST_PASSWORD"


def find_programs():
    """Return the directory of the server's programs, or None."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=0
    )
    return Path(found).resolve().parent if found else None


@contextmanager
def start_postgresql():
    """Yield the URL of a new cluster. It takes its password from PASSWORD_VARIABLE."""
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="pg-") as directory:
        Path(directory, "password").write_text(PASSWORD)
        for path in (directory, f"{directory}/password") if user else ():
            shutil.chown(path, user)

        def run_program(name, *arguments):
            command = [find_programs() / name, "-D", "data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=directory, stdout=subprocess.DEVNULL)

        run_program("initdb", "-N", "-Utester", "-Ascram-sha-256", "--pwfile=password", "-EUTF8")
        options = f"-k {directory} -c listen_addresses= -c fsync=off -c timezone=Asia/Tokyo"
        run_program("pg_ctl", "-w", "-l", "log", "-o", options, "start")
        os.environ[PASSWORD_VARIABLE] = PASSWORD
        try:
            yield f"postgresql://tester:${{{PASSWORD_VARIABLE}}}@/postgres?host={directory}"
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")
