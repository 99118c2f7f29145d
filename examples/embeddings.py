"""Cluster a Parquet data set of embeddings that exceeds the workers' memory, and store the labels.

Usage: `python examples/embeddings.py [DIRECTORY] [--memory-limit 1GB]`. It starts two workers with
that limit each, and writes generated embeddings of twice their total memory to DIRECTORY, or to a
temporary directory. The smallest limit that leaves a worker room for its libraries is 600MB.
"""

import argparse
import math
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
from dask.utils import parse_bytes
from distributed import Client, LocalCluster
from pyarrow import parquet

import fastk

N_CLUSTERS, N_FEATURES, N_WORKERS = 20, 256, 2
ROWS_PER_FILE = 10_000


def write_embeddings(directory, n_files, rows_per_file):
    """Write files with the columns `id` and `embedding`. Row i belongs to topic i % N_CLUSTERS."""
    rng = np.random.default_rng(0)
    topics = rng.standard_normal((N_CLUSTERS, N_FEATURES), np.float32)
    directory.mkdir(parents=True)
    for index in range(n_files):
        ids = index * rows_per_file + np.arange(rows_per_file)
        vectors = rng.standard_normal((rows_per_file, N_FEATURES), np.float32) / 2
        vectors += topics[ids % N_CLUSTERS]
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), N_FEATURES)
        table = pa.table({"id": ids, "embedding": column})
        parquet.write_table(table, directory / f"{index}.parquet", use_dictionary=False)


def cluster_embeddings(input_directory, output_directory):
    frame = dd.read_parquet(input_directory)
    model = fastk.KMeans(N_CLUSTERS, metric="cosine", random_state=0).fit(frame[["embedding"]])
    frame[["id"]].assign(label=model.labels_).to_parquet(output_directory)
    return model


def run_example(directory, memory_limit, n_files, rows_per_file=ROWS_PER_FILE):
    write_embeddings(directory / "embeddings", n_files, rows_per_file)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=N_WORKERS, memory_limit=memory_limit, **options) as cluster,
        Client(cluster),
    ):
        model = cluster_embeddings(directory / "embeddings", directory / "labels")
    print(f"Labelled {len(model.labels_):,} rows after {model.n_iter_} iterations.")


if __name__ == "__main__":  # the workers import this file
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--memory-limit", default="1GB", type=parse_bytes)
    arguments = parser.parse_args()
    file_bytes = ROWS_PER_FILE * N_FEATURES * np.dtype(np.float32).itemsize
    n_files = math.ceil(2 * N_WORKERS * arguments.memory_limit / file_bytes)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        run_example(directory, arguments.memory_limit, n_files)
