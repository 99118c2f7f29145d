"""Seeding reads a file that is larger than memory a few times, whatever `n_clusters` is."""

import os

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

import fastk
from fastk._data.disk import DiskDataset
from fastk._kmeans import file_backend

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs the size of physical memory")


@pytest.fixture
def large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(file_backend, "_MIN_MEMORY_FRACTION", 0)
    np.save(tmp_path / "rows.npy", oracle.make_blobs(20_000, 4, 10))
    return np.load(tmp_path / "rows.npy", mmap_mode="r")


@pytest.mark.parametrize("n_clusters", [10, 200])
def test_pass_count_does_not_grow_with_n_clusters(large_file, monkeypatch, n_clusters):
    read_chunk, reads = DiskDataset._read_chunk, []
    monkeypatch.setattr(
        DiskDataset, "_read_chunk", lambda *args: reads.append(1) or read_chunk(*args)
    )
    centers, indices = fastk.kmeans_plusplus(large_file, n_clusters, random_state=0)
    assert 0 < len(reads) <= 6
    assert len(set(indices)) == n_clusters
    assert_array_equal(centers, large_file[indices])


def test_restarts_give_exact_labels(large_file):
    model = fastk.KMeans(10, n_init=2, random_state=0).fit(large_file)
    oracle.assert_nearest_labels(large_file, model.cluster_centers_, model.labels_)
