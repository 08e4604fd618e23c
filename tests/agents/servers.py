"""A gateway or a stock server in a process of its own."""

import select
import subprocess
import sys


class Server:
    """`python ARGS...`, which must print "listening on HOST:PORT"."""

    def __init__(self, args, log_path, cwd):
        self._log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, args)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=cwd,
                text=True,
            )

    def wait_until_listening(self):
        ready, _, _ = select.select([self.process.stdout], [], [], 100)
        line = self.process.stdout.readline() if ready else ""
        assert line.startswith("listening on "), f"the server did not start:\n{line}{self.log}"
        self.address = line.split()[2]
        self.url = f"http://{self.address}"

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def close(self):
        try:
            self.process.terminate()
            self.process.wait(30)
        finally:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()
            print(f"--- log of server {self.process.pid}\n{self.log[-5000:]}", file=sys.stderr)
