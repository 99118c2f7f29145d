"""Thread counts, the kernels' thread pools, and an interruptible parallel map."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

import threadpoolctl
from numpy.typing import NDArray
lazy import joblib

from fastk._runtime import dispatch
from fastk._runtime.validation import ArgumentError, check_int

if TYPE_CHECKING:
    from fastk._core import ThreadPool


MAX_THREADS = 1024  # threads; a larger n_threads is clipped to this. Speed only.

# Matrix elements; `run_interruptibly` processes fewer on the calling thread. Speed only.
_MIN_INTERRUPTIBLE_SIZE = 2**16

# Read once, as OpenMP does: starting a Dask cluster sets it to 1 in the client's process too.
_OMP_NUM_THREADS = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.thread_pool: ThreadPool | None = None
        self.thread_limit: int | None = None  # from threadpoolctl; thread-local, as in OpenMP
        # One event for each enclosing `parallel_map` call, set when that call ends or fails.
        self.cancel_events: tuple[threading.Event, ...] = ()


_executors: dict[int, ThreadPoolExecutor] = {}
_state = _ThreadState()


def _reset_after_fork() -> None:
    """Drop the pools, whose threads don't exist in a forked child. Keep the thread limit."""
    _executors.clear()
    _count_cores.cache_clear()
    _state.thread_pool, _state.cancel_events = None, ()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


class _ThreadpoolctlController(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets threadpoolctl limit fastk wherever it limits scikit-learn's OpenMP threads."""

    user_api = "openmp"
    internal_api = "fastk"
    filename_prefixes = ("_cpu.",)
    check_symbols = ("PyInit__cpu",)

    def get_num_threads(self) -> int:
        return resolve_thread_count(None)

    def set_num_threads(self, num_threads: int) -> None:
        _state.thread_limit = (
            None if num_threads == _get_default_thread_count() else max(1, num_threads)
        )

    def get_version(self) -> None:
        return None


threadpoolctl.register(_ThreadpoolctlController)


@functools.cache
def _count_cores() -> int:
    """Count the cores within affinity and container quotas, once in each process."""
    return int(joblib.cpu_count())


def _get_default_thread_count() -> int:
    return (_OMP_NUM_THREADS.isdecimal() and int(_OMP_NUM_THREADS)) or _count_cores()


def check_n_threads(n_threads: int, name: str = "n_threads") -> int:
    """Validate a nonzero integer. A negative one is resolved by the process that runs the work."""
    n_threads = check_int(name, n_threads, -sys.maxsize)
    if n_threads == 0:
        raise ArgumentError(f"{name} must be positive, or negative (-1 uses all cores), got 0.")
    return n_threads


def resolve_thread_count(n_threads: int | None) -> int:
    """Return the number of threads for an `n_threads` argument.

    As in joblib, -1 is all cores, -2 is all but one, and so on down to one thread.
    """
    if n_threads is None:
        n_threads = _state.thread_limit or _get_default_thread_count()
    elif type(n_threads) is not int or not 0 < n_threads <= MAX_THREADS:
        n_threads = check_n_threads(n_threads)
        if n_threads < 0:
            n_threads = max(1, _count_cores() + 1 + n_threads)
    return n_threads if n_threads < MAX_THREADS else MAX_THREADS


def _poll_interrupt() -> None:
    """Raise if cancelled. Kernels call this periodically, which also runs signal handlers."""
    if any(event.is_set() for event in _state.cancel_events):
        raise CancelledError


def _submit_worker(
    n_threads: int, function: Callable[..., None], *args: Any
) -> Future[None] | None:
    """Schedule `function` on a worker. It may start late or never: don't depend on it to finish.

    All callers share the executors, so that concurrent calls don't oversubscribe the cores.
    """
    try:
        size = max(n_threads, _count_cores()) - 1
        if size not in _executors:
            _executors.setdefault(size, ThreadPoolExecutor(size, thread_name_prefix="fastk"))
        return _executors[size].submit(function, *args)
    except RuntimeError:  # the interpreter is shutting down
        return None


def get_thread_pool(n_threads: int | None) -> ThreadPool:
    """Return the calling thread's pool, cached so that the next call can reuse spinning workers."""
    size, pool = resolve_thread_count(n_threads), _state.thread_pool
    if not isinstance(pool, dispatch.core.ThreadPool) or pool.size != size or pool.is_busy:
        submit: Callable[..., Any] = functools.partial(_submit_worker, size)
        pool = _state.thread_pool = dispatch.core.ThreadPool(size, submit, _poll_interrupt)
    pool.estimated_cycles = 0
    return pool


def run_interruptibly[Result](function: Callable[[Any], Result], matrix: NDArray[Any]) -> Result:
    """Run `function(matrix)` on another thread, since BLAS and LAPACK calls delay Ctrl-C.

    Only the main thread handles signals, so any other thread calls `function` directly.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if matrix.size < _MIN_INTERRUPTIBLE_SIZE or not is_main_thread:
        return function(matrix)
    executor = ThreadPoolExecutor(1, thread_name_prefix="fastk")
    future = executor.submit(function, matrix)
    executor.shutdown(wait=False)
    return future.result()


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int | None
) -> list[Result]:
    """Return `[function(item) for item in items]`. An error or interrupt cancels every thread.

    Pool threads run `function` under the caller's threadpoolctl limit.
    """
    pending = list(enumerate(items))[::-1]
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    limit, cancel_events = _state.thread_limit, (*_state.cancel_events, threading.Event())

    def process_items() -> None:
        outer_state = _state.thread_limit, _state.cancel_events
        _state.thread_limit, _state.cancel_events = limit, cancel_events
        try:
            while True:
                _poll_interrupt()
                try:
                    index, item = pending.pop()
                except IndexError:
                    return
                results[index] = function(item)
        except BaseException as error:
            errors.append(error)
            cancel_events[-1].set()
        finally:
            _state.thread_limit, _state.cancel_events = outer_state

    size = resolve_thread_count(n_threads)
    try:
        futures = [_submit_worker(size, process_items) for _ in range(min(size, len(pending)) - 1)]
        process_items()
        wait([future for future in futures if future and not future.cancel()])
    finally:
        cancel_events[-1].set()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(results))]


def run_by_cost[Item](
    function: Callable[[Item, int], None],
    items: Sequence[Item],
    costs: Sequence[float],
    n_threads: int | None,
) -> None:
    """Call `function(item, n_item_threads)` for each item, on `n_threads` threads in all.

    Items whose positive cost exceeds one thread's share run first, and divide the threads in
    proportion. The others then get one thread each, the most expensive first.
    """
    size, total = resolve_thread_count(n_threads), sum(costs)
    order = sorted(range(len(items)), key=costs.__getitem__, reverse=True)
    large = [index for index in order[:size] if costs[index] * size > total]
    large_total = sum(costs[index] for index in large)
    shares = [(items[index], max(1, int(size * costs[index] / large_total))) for index in large]
    parallel_map(lambda share: function(*share), shares, size)
    parallel_map(lambda index: function(items[index], 1), order[len(large) :], size)
