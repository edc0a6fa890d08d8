"""The progress bar of every command."""

import threading

from tqdm import tqdm


class Progress(tqdm):
    # tqdm's own lock is one of multiprocessing, which starts a process to keep track of it.
    _lock = threading.RLock()
