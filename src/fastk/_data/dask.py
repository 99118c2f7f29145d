"""The dataset of a Dask array or data frame. Import this module lazily: Dask is optional."""

import bisect
import copy
import functools
import itertools
import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.utils import funcname
from narwhals.dependencies import get_dask_dataframe
from numpy.typing import NDArray
from scipy import sparse

from fastk._data.chunked import Chunk, ChunkedDataset, ChunkLayout, check_shape, offset_error_rows
from fastk._data.local import LocalDataset
from fastk._data.numeric import get_result_dtype
from fastk._data.storage import is_dask, is_xarray
from fastk._data.task_graph import Blocks, IterationRunner, TaskRunner, create_array, create_name
from fastk._data.weights import check_weights
from fastk._runtime.threads import resolve_thread_count
from fastk._runtime.validation import as_labels


class DaskDataset(ChunkedDataset):
    """Runs a task for each chunk. X is never persisted, and `map_rows` is lazy.

    A task's result depends only on its arguments, so the scheduler may rerun it on any worker. With
    `n_threads=None` each task uses one thread, because Dask already runs one task per core.
    """

    weights: Blocks | None

    def __init__(self, X: Any, sample_weight: Any = None, *, is_normalized: bool = False) -> None:
        X = _unwrap_collection(X, "X")
        self._array = X if isinstance(X, da.Array) else None
        if self._array is not None:
            check_shape(X.shape)
        self.runner = TaskRunner()
        self.blocks, sizes = self._read_collection(X)
        super().__init__(sizes, is_normalized)
        if self._array is None or np.isnan(X.shape[1]):
            self._infer_features()
        else:
            self.n_features, self.dtype = X.shape[1], get_result_dtype(X.dtype)
            self.is_sparse = not isinstance(X._meta, np.ndarray)
        check_shape((self.n_samples, self.n_features))
        self.weights = None if sample_weight is None else self._read_weights(sample_weight)

    @functools.cached_property
    def values(self) -> Any:
        """X as a Dask array with known chunk sizes."""
        if self._array is None or np.isnan(self._array.size):
            return self.map_rows(_get_values, n_threads=1)
        return self._array

    def map_rows(self, function: Callable[..., Any], *args: Any, n_threads: int | None) -> Any:
        metas = function(LocalDataset(np.ones((1, self.n_features), self.dtype)), *args, 1)
        shared = self._share_arguments(function, copy.deepcopy(args), n_threads)
        name = create_name("map")
        tasks = {
            index: self._create_task((name, index), index, shared, with_columns=False)
            for index in self.nonempty_chunks
        }
        source = _merge_blocks([self.blocks, shared])
        source.graph.update({task.key: task for task in tasks.values()})

        def create_output(meta: NDArray[Any], select: Callable[[Any], Any]) -> Any:
            blocks = [
                select(tasks[index].ref()) if size else meta[:0]
                for index, size in enumerate(self.chunk_sizes)
            ]
            return create_array(source, blocks, self.chunk_sizes, meta)

        if not isinstance(metas, tuple):
            return create_output(metas, lambda result: result)
        return tuple(
            create_output(meta, functools.partial(Task, None, operator.itemgetter(position)))
            for position, meta in enumerate(metas)
        )

    def _reduce_chunks[Result](
        self,
        function: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        chunk_args: dict[int, tuple[Any, ...]],
        args: tuple[Any, ...],
        n_threads: int | None,
    ) -> Result:
        tasks, inputs = self._create_tasks(function, chunk_args, args, n_threads)
        return self.runner.reduce(merge, tasks, inputs.graph)

    def _create_tasks(
        self,
        function: Callable[..., Any],
        chunk_args: dict[int, tuple[Any, ...]],
        args: tuple[Any, ...],
        n_threads: int | None,
        caches: Blocks | None = None,
    ) -> tuple[list[Any], Blocks]:
        """Return a task for each entry of `chunk_args`, and the inputs that must outlive them."""
        shared = self._share_arguments(function, args, n_threads)
        own = self.runner.upload(Blocks.from_values(list(filter(None, chunk_args.values()))))
        # Dask estimates a task's duration from earlier tasks with the same prefix.
        name = create_name(funcname(function).strip("_").replace("_", "-"))
        tasks = [
            self._create_task(
                (name, index),
                index,
                shared,
                own_args=TaskRef(own.keys[position][0]) if own.keys else (),
                cache=None if caches is None else TaskRef(caches.keys[position][0]),
            )
            for position, index in enumerate(chunk_args)
        ]
        return tasks, _merge_blocks([self.blocks, self.weights, self._labels, caches, shared, own])

    def _share_arguments(
        self, function: Callable[..., Any], args: tuple[Any, ...], n_threads: int | None
    ) -> Blocks:
        """Return one key for all tasks, so that `args` is sent once per worker, not per chunk."""
        n_threads = 1 if n_threads is None else resolve_thread_count(n_threads)
        return self.runner.upload(Blocks.from_values([(function, args, n_threads)]))

    def _create_task(
        self,
        key: Any,
        index: int,
        shared: Blocks,
        *,
        with_columns: bool = True,
        own_args: Any = (),
        cache: Any = None,
    ) -> Any:
        weights, labels = (
            TaskRef(column.keys[index][0]) if column is not None and with_columns else None
            for column in (self.weights, self._labels)
        )
        inputs = self._get_layout(index), self.blocks.get_references(index), weights, labels
        return Task(key, _run_on_chunk, TaskRef(shared.keys[0][0]), own_args, cache, *inputs)

    def _read_collection(self, collection: Any) -> tuple[Blocks, Sequence[int]]:
        """Return the blocks and the row count of each chunk. Unknown counts take one pass."""
        is_array = isinstance(collection, da.Array)
        # For a data frame, `simplify` pushes the column selection down to the reader.
        blocks = Blocks.from_collection(collection if is_array else collection.simplify())
        blocks = self.runner.upload(blocks)
        if is_array and not np.isnan(collection.shape[0]):
            return blocks, collection.chunks[0]
        name = create_name("count-rows")
        tasks = [Task((name, i), _count_rows, TaskRef(row[0])) for i, row in enumerate(blocks.keys)]
        return blocks, self.runner.reduce(operator.add, tasks, blocks.graph)

    def _infer_features(self) -> None:
        """Read the first chunk: a data frame's metadata omits the length of a column's vectors."""
        check_shape((self.n_samples, np.nan))
        references = self.blocks.get_references(self.nonempty_chunks[0])
        task = Task(create_name("describe"), _describe_features, references)
        (features,) = self.runner.compute(self.blocks.graph | {task.key: task}, [task.key])
        self.n_features, self.feature_names, self.dtype, self.is_sparse = features

    def _read_labels(self, labels: Any) -> Blocks:
        labels = labels if is_dask(labels) else as_labels(labels, self.n_samples)
        return self._read_column(labels, "labels")

    def _read_weights(self, sample_weight: Any) -> Blocks | None:
        if not is_dask(sample_weight):
            if np.ndim(sample_weight) > 0:
                weights = check_weights(sample_weight, self.n_samples)
                return None if weights is None else self._read_column(weights, "sample_weight")
            check_weights(sample_weight, 1)
            sample_weight = da.full(
                self.n_samples, float(sample_weight), chunks=(self.chunk_sizes,)
            )
        column, name = self._read_column(sample_weight, "sample_weight"), create_name("weights")
        tasks = [
            Task((name, i), _check_weight_block, TaskRef(column.keys[i][0]), self.first_rows[i])
            for i in self.nonempty_chunks
        ]
        check_weights(self.runner.reduce(max, tasks, column.graph), 1)
        return column

    def _read_column(self, values: Any, name: str) -> Blocks:
        """Return `values`, of shape (n_samples,), as NumPy blocks with the row counts of X's."""
        if not is_dask(values):
            return self.runner.upload(Blocks.from_values(np.split(values, self.first_rows[1:-1])))
        values = _unwrap_collection(values, name)
        if values.ndim != 1:
            raise ValueError(f"{name} has {values.ndim} dimensions, expected shape (n_samples,).")
        source, sizes = self._read_collection(values)
        if sum(sizes) != self.n_samples:
            raise ValueError(f"{name}.shape == {(sum(sizes),)}, expected {(self.n_samples,)}.")
        starts, layer_name = [0, *itertools.accumulate(sizes)], create_name("column")
        graph = dict(source.graph)
        for index in self.nonempty_chunks:
            start, stop = self.first_rows[index : index + 2]
            first, last = bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)
            parts = List(*(TaskRef(source.keys[i][0]) for i in range(first, last) if sizes[i]))
            rows = slice(start - starts[first], stop - starts[first])
            graph[layer_name, index] = Task((layer_name, index), _slice_parts, parts, rows)
        keys = [[(layer_name, index)] for index in range(len(self.chunk_sizes))]
        return Blocks(graph, keys, source.futures)


class CachedChunks:
    """A `ChunkCache` beside each non-empty chunk of `data`, until `release` or its destruction.

    cache_sizes : the estimated bytes of each cache, which count against its worker's memory limit
    """

    def __init__(self, data: DaskDataset, cache_sizes: Sequence[int]) -> None:
        self._data, name = data, create_name("cache")
        self._runner = IterationRunner(data.runner)
        # Depending on its chunk places a cache on the same worker.
        tasks = [
            Task((name, index), ChunkCache, size, data.blocks.get_references(index))
            for index, size in zip(data.nonempty_chunks, cache_sizes, strict=True)
        ]
        keys = [task.key for task in tasks]
        graph, futures = {}, {}
        if (client := data.runner.client) is None:
            for key, size in zip(keys, cache_sizes, strict=True):
                graph[key] = DataNode(key, ChunkCache(size))
        else:
            layer = data.blocks.graph | dict(zip(keys, tasks, strict=True))
            futures = dict(zip(keys, client.get(layer, keys, sync=False), strict=True))
        self._caches = Blocks(graph, [[key] for key in keys], futures)

    def reduce[Result](
        self,
        function: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *args: Any,
        n_threads: int | None,
    ) -> Result:
        """Like `Dataset.reduce`, for `function(chunk, state, *args, n_threads)`.

        `state` is a dictionary that persists between calls. It may be emptied at any time, so the
        result must not depend on it.
        """
        chunk_args = dict.fromkeys(self._data.nonempty_chunks, ())
        tasks, inputs = self._data._create_tasks(
            function, chunk_args, args, n_threads, self._caches
        )
        return self._runner.reduce(merge, tasks, inputs.graph)

    def release(self) -> None:
        """Free the caches, even if a traceback still references this object or its graphs."""
        self._runner.release()
        for future in self._caches.futures.values():
            future.release()
        for node in self._caches.graph.values():
            node.value.clear()


class ChunkCache:
    """A converted chunk and state derived from it. Spilling or transferring it empties it."""

    def __init__(self, n_bytes: int, _dependency: Any = None) -> None:
        self._n_bytes, self.lock = n_bytes, threading.Lock()
        self.clear()

    def clear(self) -> None:
        self.source: Any = None  # the first block that `chunk` was read from
        self.chunk: Chunk | None = None
        self.state: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkCache, (self._n_bytes,)

    def __sizeof__(self) -> int:
        return self._n_bytes


def _unwrap_collection(collection: Any, name: str) -> Any:
    if is_xarray(collection):
        return collection.data
    frames = get_dask_dataframe()
    if isinstance(collection, (da.Array, *((frames.DataFrame, frames.Series) if frames else ()))):
        return collection
    raise TypeError(
        f"{name} is a lazy {type(collection).__name__}; expected a Dask array, data frame or "
        "series, or a chunked xarray DataArray."
    )


def _merge_blocks(inputs: Iterable[Blocks | None]) -> Blocks:
    merged = Blocks({}, [], {})
    for blocks in filter(None, inputs):
        merged.graph.update(blocks.graph)
        merged.futures.update(blocks.futures)
    return merged


# The functions below run on the workers.


def _run_on_chunk(
    shared: tuple[Callable[..., Any], tuple[Any, ...], int],
    own_args: tuple[Any, ...],
    cache: ChunkCache | None,
    layout: ChunkLayout,
    blocks: list[Any],
    weights: Any,
    labels: Any,
) -> Any:
    function, args, n_threads = shared
    args = copy.deepcopy(own_args + args)  # kernels reject deserialized arrays that are unaligned
    if cache is None:
        chunk = Chunk(layout, _join_blocks(blocks), weights, labels, n_threads)
        return function(chunk, *args, n_threads)
    with cache.lock:
        if cache.source is not blocks[0]:  # a stale chunk would keep a spilled block in memory
            cache.clear()
            cache.chunk = Chunk(layout, _join_blocks(blocks), weights, labels, n_threads)
            cache.source = blocks[0]
        return function(cache.chunk, cache.state, *args, n_threads)


def _join_blocks(blocks: list[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if sparse.issparse(blocks[0]):
        return sparse.hstack(blocks, "csr")
    is_masked = any(map(np.ma.isMaskedArray, blocks))
    return np.ma.hstack(blocks) if is_masked else np.hstack(blocks)


def _count_rows(block: Any) -> list[int]:
    return [block.shape[0]]


def _describe_features(blocks: list[Any]) -> tuple[Any, ...]:
    chunk = Chunk(ChunkLayout(0, None, False), _join_blocks(blocks), None, None, 1)
    return chunk.n_features, chunk.feature_names, chunk.dtype, chunk.is_sparse


def _get_values(chunk: LocalDataset, n_threads: int) -> Any:
    return chunk.values.toarray() if chunk.is_sparse else chunk.values


def _slice_parts(parts: list[Any], rows: slice) -> NDArray[Any]:
    return (np.asanyarray(parts[0]) if len(parts) == 1 else np.concatenate(parts))[rows]


def _check_weight_block(block: NDArray[Any], first_row: int) -> float:
    """Validate the weights of one chunk, and return the largest."""
    with offset_error_rows(first_row):
        check_weights(np.append(block, 1), len(block) + 1)  # the 1 permits an all-zero chunk
    return float(block.max())
