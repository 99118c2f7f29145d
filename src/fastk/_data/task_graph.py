"""Low-level Dask graphs: the blocks of a collection, and the scheduler that runs tasks on them.

This uses only Dask's collection protocol, which arrays implement with and without query planning,
and data frames too. Import this module lazily: Dask is optional.
"""

import copy
import functools
import itertools
import math
import operator
import pickle
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import dask.array as da
import dask.local
import dask.threaded
import numpy as np
from dask._task_spec import convert_legacy_graph, cull
from dask.base import get_scheduler
from dask.core import flatten
from dask.task_spec import Alias, DataNode, List, Task, TaskRef
from numpy.typing import NDArray
lazy from distributed.utils import thread_state  # type: ignore[attr-defined]

type Graph = dict[Any, Any]

_MERGE_FAN_IN = 16  # results per merge; sets the summation order. Affects results.
# Bytes of data that a graph may embed. More is uploaded once, not with each pass. Speed only.
_MAX_EMBEDDED_BYTES = 2**21
_UPLOAD_PART_BYTES = 2**23  # bytes per message, below Dask's large-graph warning. Speed only.


def create_name(prefix: str) -> str:
    return f"fastk-{prefix}-{uuid.uuid4().hex}"


class Blocks(NamedTuple):
    """A collection's graph, and for each chunk of rows the keys of its blocks, left to right.

    futures : keep the persisted keys, which `graph` omits, alive on the cluster
    """

    graph: Graph
    keys: list[list[Any]]
    futures: Graph

    @classmethod
    def from_collection(cls, collection: Any) -> Blocks:
        keys = [list(flatten([row])) for row in collection.__dask_keys__()]
        nodes = dict(collection.__dask_graph__())
        futures = {key: node for key, node in nodes.items() if isinstance(node, TaskRef)}
        return cls(cull(convert_legacy_graph(nodes), list(flatten(keys))), keys, futures)

    @classmethod
    def from_values(cls, values: Sequence[Any]) -> Blocks:
        name = create_name("values")
        graph = {(name, i): DataNode((name, i), value) for i, value in enumerate(values)}
        return cls(graph, [[key] for key in graph], {})

    def get_references(self, index: int) -> Any:
        """Return a task argument that evaluates to the list of the blocks of chunk `index`."""
        return List(*map(TaskRef, self.keys[index]))


class TaskRunner:
    """Runs graphs on the scheduler that is current at its creation."""

    def __init__(self) -> None:
        self._get: Any = get_scheduler() or dask.threaded.get
        self.client: Any = getattr(self._get, "__self__", None)  # None for a local scheduler

    def compute(self, graph: Graph, keys: list[Any]) -> list[Any]:
        # Deserialized arrays may be unaligned views, which kernels reject.
        return copy.deepcopy(list(self._get(graph, keys)))

    def reduce[Result](
        self, merge: Callable[[Result, Result], Result], tasks: list[Any], graph: Graph
    ) -> Result:
        """Run `tasks`, whose dependencies are in `graph`, and merge their results in a tree."""
        graph, keys = _add_merge_tasks(merge, tasks, graph, _MERGE_FAN_IN)
        result: Result = functools.reduce(merge, self.compute(graph, keys))
        return result

    def upload(self, blocks: Blocks) -> Blocks:
        """On a cluster, replace the data that the graph embeds by futures, if it is large."""
        if self.client is None:
            return blocks
        roots = {key: node for key, node in blocks.graph.items() if not node.dependencies}
        if _measure_pickle(roots) <= _MAX_EMBEDDED_BYTES:
            return blocks
        graph, futures = dict(blocks.graph), dict(blocks.futures)
        for key, node in roots.items():
            is_data = isinstance(node, DataNode)
            future = self._upload_value(node.value if is_data else node)
            futures[future.key] = future
            reference = TaskRef(future.key)
            graph[key] = Alias(key, reference) if is_data else Task(key, operator.call, reference)
        return Blocks(graph, blocks.keys, futures)

    def is_resident(self, blocks: Blocks) -> bool:
        """Whether every task that reads a block gets the same object, already in memory."""
        if self.client is None and self._get not in (dask.threaded.get, dask.local.get_sync):
            return False
        for key in flatten(blocks.keys):
            node = blocks.graph.get(key)
            while isinstance(node, Alias):
                node = blocks.graph.get(node.target)
            if not (node is None if self.client else isinstance(node, DataNode)):
                return False
        return True

    def get_memory_limit(self) -> float:
        """Return the total bytes that the workers may use; infinity without a cluster or limit."""
        if self.client is None:
            return math.inf
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return float(sum(worker["memory_limit"] or math.inf for worker in workers))

    def _upload_value(self, value: Any) -> Any:
        """Return a future of `value`. Unlike scattered data, it survives the loss of a worker."""
        data = cloudpickle.dumps(value)
        parts = [
            self.client.submit(bytes, data[i : i + _UPLOAD_PART_BYTES], key=create_name("part"))
            for i in range(0, len(data), _UPLOAD_PART_BYTES)
        ]
        return self.client.submit(_load_parts, *parts, key=create_name("upload"))


class IterationRunner:
    """Runs consecutive reductions with small results, with less latency than `runner` has.

    A client sends messages at most every 10 ms, so releasing one result would delay the next graph.
    Each result therefore stays on the cluster until the next graph is sent, or until `release`.
    """

    def __init__(self, runner: TaskRunner) -> None:
        self._runner = runner
        self._futures: list[Any] = []

    def reduce[Result](
        self, merge: Callable[[Result, Result], Result], tasks: list[Any], graph: Graph
    ) -> Result:
        """Return the bits of `TaskRunner.reduce`. Only one result passes through the scheduler."""
        client = self._runner.client
        is_in_task = client is not None and getattr(thread_state, "key", None)
        if client is None or is_in_task:  # a blocking `get` frees the task's thread
            return self._runner.reduce(merge, tasks, graph)
        futures = client.get(*_add_merge_tasks(merge, tasks, graph, 1), sync=False)
        self.release()
        self._futures = futures
        result: Result = copy.deepcopy(client.gather(futures[0]))  # aligns arrays, as in `compute`
        return result

    def release(self) -> None:
        for future in self._futures:
            future.release()
        self._futures = []


def create_array(
    source: Blocks, blocks: Sequence[Any], chunk_sizes: Sequence[int], meta: NDArray[Any]
) -> Any:
    """Return a lazy Dask array like `meta`. Chunk i is `blocks[i]`, a reference into `source`."""
    # An array's constructor depends on query planning, but the hook that `persist` calls does not.
    chunks = (tuple(chunk_sizes), *((size,) for size in meta.shape[1:]))
    shape = (sum(chunk_sizes), *meta.shape[1:])
    template = da.empty(shape, chunks=chunks, dtype=meta.dtype, name=create_name("rows"))
    rebuild, arguments = template.__dask_postpersist__()
    layer = {
        key: Task(key, np.asarray, block, meta.dtype)
        for key, block in zip(flatten(template.__dask_keys__()), blocks, strict=True)
    }
    return rebuild(source.graph | source.futures | layer, *arguments)


def _add_merge_tasks(
    merge: Callable[[Any, Any], Any], tasks: list[Any], graph: Graph, max_roots: int
) -> tuple[Graph, list[Any]]:
    """Return `graph` with `tasks` and trees that merge their results, and the keys of the roots."""
    graph = graph | {task.key: task for task in tasks}
    merge_all = functools.partial(functools.reduce, merge)
    while len(tasks) > max_roots:
        name, groups = create_name("merge"), itertools.batched(tasks, _MERGE_FAN_IN, strict=False)
        tasks = [
            Task((name, index), merge_all, List(*(task.ref() for task in group)))
            for index, group in enumerate(groups)
        ]
        graph |= {task.key: task for task in tasks}
    return graph, [task.key for task in tasks]


def _measure_pickle(value: Any) -> int:
    buffers: list[pickle.PickleBuffer] = []
    size = len(cloudpickle.dumps(value, buffer_callback=buffers.append))
    return size + sum(buffer.raw().nbytes for buffer in buffers)


def _load_parts(*parts: bytes) -> Any:
    return pickle.loads(b"".join(parts))
