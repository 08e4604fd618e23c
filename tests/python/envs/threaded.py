"""Importing this starts a thread, which a fork would lose."""

import threading
import time

from envs import unruly

THREAD = threading.Thread(target=time.sleep, args=[600], daemon=True)
THREAD.start()


class Threaded(unruly.Simulator):
    def has_its_thread(self):
        return THREAD.is_alive()
