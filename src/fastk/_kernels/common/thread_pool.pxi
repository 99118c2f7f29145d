# A fork-join thread pool. A job is a parallel loop over numbered tasks.
#
# The calling thread is worker 0. The other workers are borrowed from a standard-library executor,
# and spin between jobs, so that a job costs about a microsecond to start. The caller waits only for
# tasks that have been claimed, so a worker that starts late, or never, delays nothing. The tasks
# are split into one contiguous part for each worker. A worker starts on its own part, whose data is
# in its cache from the previous job, and then steals from the others.
#
# Rules:
# - A task runs without the GIL and cannot raise. It records a failure in its kernel, and the
#   caller raises after `run` returns.
# - Tasks run in any order, on any worker. A result must not depend on either: partition by the
#   data's shape, give each task its own output, and merge the outputs in task order.
# - No two concurrent tasks have the same `worker`, so it may index scratch buffers.
# - `run` has one caller at a time and is not reentrant: a task must not call it. Python code that
#   runs during a job, such as a signal handler, takes another pool if `is_busy` is set.
# - Only worker 0 polls for interrupts, between tasks, so tasks must be short. If `poll` raises, the
#   tasks that have not started are skipped, and the job's outputs are incomplete.
# - When `run` returns or raises, no task is running, and the caller sees every task's writes.
#
# Uses: common/simd, common/constants, common/memory

cdef extern from "<time.h>" nogil:
    cdef struct timespec:
        int64_t tv_sec
        long tv_nsec
    int timespec_get(timespec*, int)
    enum: TIME_UTC

cdef extern from * nogil:
    enum: SEQ_CST "__ATOMIC_SEQ_CST"
    int64_t atomic_load "__atomic_load_n"(int64_t*, int)
    void atomic_store "__atomic_store_n"(int64_t*, int64_t, int)
    int64_t atomic_add "__atomic_fetch_add"(int64_t*, int64_t, int)

# Usually a cdef method `(self, index, worker)`, cast. `worker` is below `ThreadPool.size`.
ctypedef void (*Task)(void* kernel, Py_ssize_t index, int worker) noexcept nogil

cdef enum:
    PARALLEL_CYCLES = 12000  # cycles; a cheaper job runs on the calling thread. Speed only.
    WAKE_CYCLES = 300000  # cycles of parallel work for each worker that is started. Speed only.
    POLL_CYCLES = 200000  # cycles between the caller's clock reads. Speed only.
    SPINS_PER_YIELD = 256  # spins between yields to the scheduler. Speed only.
    SPINS_PER_CLOCK_READ = 64  # spins between an idle worker's clock reads. Speed only.
    CLAIM_DIVISOR = 8  # a claim takes 1 / CLAIM_DIVISOR of a part's remaining tasks. Speed only.

cdef const double SPIN_TIMEOUT = 300e-6  # seconds before an idle worker returns. Speed only.
cdef const double POLL_INTERVAL = 0.03  # seconds between calls of `poll`. Speed only.
cdef const double PREFAULT_BYTES_PER_CYCLE = 8  # the rate of page zeroing. Speed only.


cdef inline double read_clock() noexcept nogil:
    """Return wall-clock seconds. The clock can jump back, so compare absolute differences."""
    cdef timespec time
    timespec_get(&time, TIME_UTC)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline void spin_once(Py_ssize_t spin_count) noexcept nogil:
    if spin_count % SPINS_PER_YIELD == SPINS_PER_YIELD - 1:
        yield_thread()
    else:
        spin_pause()


cdef struct Job:
    Task task
    void* kernel
    Py_ssize_t n_tasks
    int64_t generation  # incremented to publish each job
    int64_t is_cancelled


@cython.final
cdef class ThreadPool(BufferOwner):
    """Runs jobs on the calling thread and up to `size - 1` other workers."""

    cdef readonly int size
    cdef readonly bint is_busy  # a parallel job is running
    cdef public double estimated_cycles  # of parallel jobs since Python reset it; see WAKE_CYCLES
    cdef object submit, poll
    cdef double unpolled_cycles, last_poll_time
    cdef int64_t n_active_workers  # submitted and not yet returned; excludes worker 0
    cdef int64_t* is_worker_active  # (size,)
    # The state that workers spin on. Each item has its own cache line, to avoid false sharing.
    cdef Job* job
    cdef int64_t* n_unfinished
    cdef ThreadBuffers n_unclaimed  # one int64 for each part; at most 0 once it is exhausted

    def __init__(self, int size, submit, poll):
        """Create the pool without starting a thread.

        size : the most threads for a job, the caller included; at least 1
        submit : `submit(function, worker)` schedules `function(worker)` on another thread
        poll : `poll()` runs on the calling thread, and raises to cancel the job
        """
        self.size, self.submit, self.poll = size, submit, poll
        self.is_worker_active = <int64_t*>self.allocate(size, sizeof(int64_t))
        self.job = <Job*>self.allocate(1, CACHE_LINE)
        self.n_unfinished = <int64_t*>self.allocate(1, CACHE_LINE)
        self.n_unclaimed = self.allocate_buffers(size, 1, sizeof(int64_t))

    cdef int run(self, Task task, void* kernel, Py_ssize_t n_tasks, double cycles) except -1 nogil:
        """Call `task(kernel, index, worker)` for each `index < n_tasks`, and wait for all.

        kernel : borrowed for the call
        cycles : the estimated total cost, which affects only scheduling
        """
        cdef Py_ssize_t index, spin_count = 0
        cdef Job* job = self.job
        if self.size == 1 or n_tasks < 2 or cycles < PARALLEL_CYCLES:
            for index in range(n_tasks):
                task(kernel, index, 0)
                self.poll_interrupt(cycles / n_tasks)
            return 0
        self.is_busy = True
        self.estimated_cycles += cycles
        job.task, job.kernel, job.n_tasks, job.is_cancelled = task, kernel, n_tasks, False
        atomic_store(self.n_unfinished, n_tasks, SEQ_CST)
        for index in range(self.size):
            atomic_store(
                <int64_t*>get_buffer(self.n_unclaimed, index),
                n_tasks * (index + 1) // self.size - n_tasks * index // self.size, SEQ_CST,
            )
        atomic_add(&job.generation, 1, SEQ_CST)
        try:
            self.run_tasks(0, cycles / n_tasks)
        finally:
            # After an interrupt, claim the remaining tasks without running them.
            if atomic_load(&job.is_cancelled, SEQ_CST):
                self.run_tasks(0, 0)
            while atomic_load(self.n_unfinished, SEQ_CST):
                spin_once(spin_count)
                spin_count += 1
            self.is_busy = False
        return 0

    cdef int run_tasks(self, int worker, double task_cycles) except -1 nogil:
        """Claim and run tasks until every part is exhausted.

        Only worker 0 passes a nonzero `task_cycles`; it then also starts workers and polls.
        """
        cdef int part = worker, n_parts = self.size, n_exhausted = 0
        cdef ThreadBuffers n_unclaimed = self.n_unclaimed
        cdef Job* job = self.job
        cdef int64_t* n_unfinished = self.n_unfinished
        cdef int64_t* counter
        cdef int64_t n_remaining, claim_size, index, start, end, n_claimed = 0
        cdef bint is_interrupted = True
        try:
            while n_exhausted < n_parts:
                counter = <int64_t*>get_buffer(n_unclaimed, part)
                n_remaining = atomic_load(counter, SEQ_CST)
                if n_remaining > 0:
                    # Guided scheduling: claims shrink, so they are few and workers end together.
                    claim_size = 1 + n_remaining // CLAIM_DIVISOR
                    n_remaining = atomic_add(counter, -claim_size, SEQ_CST)
                if n_remaining <= 0:
                    part, n_exhausted = (part + 1) % n_parts, n_exhausted + 1
                    continue
                end = job.n_tasks * (part + 1) // n_parts
                n_claimed += min(claim_size, n_remaining)
                start = end - n_remaining
                for index in range(start, min(start + claim_size, end)):
                    if task_cycles:
                        self.start_workers()
                        self.poll_interrupt(task_cycles)
                    if not atomic_load(&job.is_cancelled, SEQ_CST):
                        job.task(job.kernel, index, worker)
            is_interrupted = False
        finally:
            if is_interrupted:
                atomic_store(&job.is_cancelled, True, SEQ_CST)
            atomic_add(n_unfinished, -n_claimed, SEQ_CST)
        return 0

    cdef inline int start_workers(self) except -1 nogil:
        """Submit inactive workers, up to the number that `estimated_cycles` justifies."""
        cdef int worker
        cdef int n_required = <int>min(
            self.size, self.job.n_tasks, 1 + self.estimated_cycles / WAKE_CYCLES
        )
        if atomic_load(&self.n_active_workers, SEQ_CST) + 1 >= n_required:
            return 0
        with gil:
            for worker in range(1, n_required):
                if not atomic_load(&self.is_worker_active[worker], SEQ_CST):
                    atomic_store(&self.is_worker_active[worker], True, SEQ_CST)
                    atomic_add(&self.n_active_workers, 1, SEQ_CST)
                    self.submit(self.run_worker, worker)
        return 0

    cdef inline int poll_interrupt(self, double cycles) except -1 nogil:
        """Count `cycles` of work, and call `poll` every POLL_INTERVAL. For worker 0 only."""
        self.unpolled_cycles += cycles
        if self.unpolled_cycles >= POLL_CYCLES:
            self.unpolled_cycles = 0
            if fabs(read_clock() - self.last_poll_time) > POLL_INTERVAL:
                self.last_poll_time = read_clock()
                with gil:
                    self.poll()
        return 0

    def run_worker(self, int worker):
        """Run each job's tasks. Return after SPIN_TIMEOUT seconds without a job.

        Threads : called only through `submit`, with `0 < worker < size`; releases the GIL
        """
        cdef Py_ssize_t spin_count = 0
        cdef double idle_since = 0
        cdef Job* job = self.job
        cdef int64_t last_generation = -1
        with nogil:
            while (
                spin_count % SPINS_PER_CLOCK_READ != SPINS_PER_CLOCK_READ - 1
                or fabs(read_clock() - idle_since) < SPIN_TIMEOUT
            ):
                if atomic_load(&job.generation, SEQ_CST) != last_generation:
                    last_generation = atomic_load(&job.generation, SEQ_CST)
                    self.run_tasks(worker, 0)
                    spin_count = 0
                if spin_count == 0:
                    idle_since = read_clock()
                spin_once(spin_count)
                spin_count += 1
            atomic_store(&self.is_worker_active[worker], False, SEQ_CST)
            atomic_add(&self.n_active_workers, -1, SEQ_CST)


cdef struct MemoryRegion:
    char* start
    Py_ssize_t n_bytes


cdef void prefault_huge_page(void* region, Py_ssize_t index, int _worker) noexcept nogil:
    cdef Py_ssize_t offset, first = index * HUGE_PAGE_BYTES
    cdef Py_ssize_t stop = min(first + HUGE_PAGE_BYTES, (<MemoryRegion*>region).n_bytes)
    for offset from first <= offset < stop by PAGE_BYTES:
        (<MemoryRegion*>region).start[offset] = 0


cdef int prefault(ThreadPool pool, void* start, Py_ssize_t n_bytes) except -1 nogil:
    """Fault in the pages of an uninitialized buffer, with one task for each huge page.

    A huge-page fault can take milliseconds, and Ctrl-C is handled only between tasks. A kernel
    whose tasks each write to many huge pages of a new buffer calls this first.

    start : OUT bytes (n_bytes,); one byte of each page is set to 0
    """
    cdef MemoryRegion region = MemoryRegion(<char*>start, n_bytes)
    cdef Py_ssize_t n_huge_pages = ceil_div(n_bytes, HUGE_PAGE_BYTES)
    return pool.run(prefault_huge_page, &region, n_huge_pages, n_bytes / PREFAULT_BYTES_PER_CYCLE)
