"""Thread-level parallelism for work that releases the GIL: image codecs, NumPy and numba kernels."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tqdm import tqdm

_MAX_THREADS = 16  # each may hold a decoded image

# tqdm's own lock is a semaphore. A killed worker would leak it, and its tracker process stalls a kernel's shutdown.
tqdm.set_lock(threading.RLock())


def get_thread_count() -> int:
    return min(int(os.environ.get("NUMBA_NUM_THREADS") or os.process_cpu_count() or 1), _MAX_THREADS)


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in order. The calling thread consumes `items`, at most two per worker ahead of the results."""
    thread_count = get_thread_count()
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
