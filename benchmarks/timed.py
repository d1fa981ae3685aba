"""The part of commands.py that runs one job: ``python timed.py RESULT.json CODE``.

It records the CPU seconds spent outside imports, and the module of the package that took most of them. It imports
nothing of the package itself, so it times any version of it.
"""

import importlib._bootstrap as imports
import json
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

importing, stages, depths = Counter(), Counter(), Counter()
find_and_load, finished = imports._find_and_load, threading.Event()


def timed_import(*arguments):
    thread, started = threading.get_ident(), time.thread_time()
    depths[thread] += 1
    try:
        return find_and_load(*arguments)
    finally:
        depths[thread] -= 1
        importing[thread] += 0 if depths[thread] else time.thread_time() - started


def sample():
    """Every 50 ms, book each thread's CPU time to the innermost module of the package that it is in."""
    last = Counter()
    while not finished.wait(0.05):
        for thread, frame in sys._current_frames().items():
            while frame and "monai_vstain" not in frame.f_globals.get("__name__", ""):
                frame = frame.f_back
            with suppress(OSError):
                now = time.clock_gettime(time.pthread_getcpuclockid(thread))
                if frame and not depths[thread]:
                    stages[frame.f_globals["__name__"].removeprefix("monai_vstain.")] += max(now - last[thread], 0)
                last[thread] = now


if __name__ == "__main__":
    result, code = sys.argv[1:]
    if hasattr(time, "pthread_getcpuclockid"):
        threading.Thread(target=sample).start()
    imports._find_and_load, started = timed_import, time.process_time()
    try:
        exec(code, {"__name__": "job"})
    finally:
        finished.set()
    work = time.process_time() - started - importing.total()
    Path(result).write_text(json.dumps({"work": work, "stages": stages.most_common(8)}))
