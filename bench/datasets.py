"""The named datasets, and generators that substitute for those whose files are missing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.datasets import load_iris, load_sample_image
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize, scale


def generate_noise(rng, n_samples, n_features):
    return rng.standard_normal((n_samples, n_features), dtype=np.float32)


def generate_blobs(rng, n_samples, n_features, k, center_std=1.0):
    """Return rows of `k` unit-variance Gaussians with normally distributed centres."""
    X = generate_noise(rng, n_samples, n_features)
    centers = rng.normal(0, center_std, (k, n_features)).astype(np.float32)
    X += centers[rng.integers(k, size=n_samples)]
    return X


def generate_duplicates(rng, n_samples, n_features, k):
    """Return rows sampled with replacement from at least `2 * k` distinct rows."""
    n_distinct = max(2 * k, n_samples // 100)
    return rng.choice(generate_blobs(rng, n_distinct, n_features, k), n_samples)


def generate_images(rng, n_samples, n_features):
    """Return overlapping clusters near a low-dimensional subspace, which is typical of images."""
    latent = generate_blobs(rng, n_samples, 24, 10, center_std=0.5)
    return latent @ generate_noise(rng, 24, n_features) + generate_noise(rng, n_samples, n_features)


def generate_embeddings(rng, n_samples, n_features):
    """Return unit rows of overlapping topics whose spectrum decays, as text embeddings do."""
    X = generate_blobs(rng, n_samples, n_features, 1000, center_std=0.7)
    X *= np.exp(np.linspace(0, -3, n_features, dtype=np.float32))
    rotation = np.linalg.qr(generate_noise(rng, n_features, n_features)).Q
    return normalize(X @ rotation, copy=False)


def generate_word_counts(rng, n_samples, n_features, words_per_row=7):
    """Return a CSR matrix of short documents whose word frequencies follow Zipf's law."""
    rows = np.repeat(np.arange(n_samples, dtype=np.int32), words_per_row)
    frequency = 1 / (np.arange(n_features) + 10)
    words = rng.choice(n_features, size=len(rows), p=frequency / frequency.sum()).astype(np.int32)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, words)), shape=(n_samples, n_features))


def subsample_rows(X, max_rows):
    """Return at most `max_rows` rows, evenly spaced because files are often sorted by class."""
    n_samples = X.shape[0]
    return X if n_samples <= max_rows else X[np.linspace(0, n_samples - 1, max_rows).astype(int)]


def read_matrix(path):
    with np.load(path) as arrays:
        return arrays["X"] if "X" in arrays else sparse.load_npz(path).tocsr()


def load_china_pixels(*_):
    return load_sample_image("china.jpg").reshape(-1, 3)


def compute_tfidf(counts):
    return TfidfTransformer().fit_transform(counts)


@dataclass(frozen=True)
class Dataset:
    """The rows of `file_stem`.npz in the --data directory if it exists, or else generated rows.

    A dataset that is known to have a file needs no shape, `dtype` or `generate`.
    """

    name: str
    n_samples: int | None = None
    n_features: int | None = None
    dtype: type | str | None = None
    generate: Callable | None = None  # (rng, n_samples, n_features) -> rows
    file_stem: str | None = None
    preprocess: Callable = lambda X: X
    seed: int = 0  # of the `rng` that `generate` receives

    def find_file(self, data_directory):
        if not (data_directory and self.file_stem):
            return None
        path = data_directory / f"{self.file_stem}.npz"
        return path if path.exists() else None

    def load_rows(self, data_directory, n_samples, reduced):
        """Return at most `n_samples` rows (None: all); if `reduced`, 1/16 of them or 2,000."""
        path = self.find_file(data_directory)
        X = read_matrix(path) if path else None
        n_samples = n_samples or self.n_samples or X.shape[0]
        if reduced:
            n_samples = min(n_samples, max(n_samples // 16, 2000))
        if X is None:
            X = self.generate(np.random.default_rng(self.seed), n_samples, self.n_features)
        X = subsample_rows(X, n_samples)
        return self.preprocess(X.astype(self.dtype or X.dtype))


def define_blobs_fallback(name, n_samples, n_features, **blob_options):
    """Return the float64 dataset in `name`.npz, with Gaussian blobs as its substitute."""
    generate = partial(generate_blobs, **blob_options)
    return Dataset(name, n_samples, n_features, np.float64, generate, file_stem=name)


IRIS = Dataset("iris", 150, 4, np.float64, lambda *_: load_iris().data)
PETALS = Dataset("petals", 150, 2, np.float64, lambda *_: load_iris().data[:, 2:].copy())
CHINA_PIXELS = Dataset("china_pixels", 273_280, 3, np.float32, load_china_pixels)
NOISE = Dataset("noise", 100_000, 128, np.float32, generate_noise)
WIDE_NOISE = Dataset("wide_noise", 40_000, 768, np.float32, generate_noise)
BLOBS = Dataset("blobs", 1_000_000, 16, np.float32, partial(generate_blobs, k=12, center_std=2))
A3 = define_blobs_fallback("a3", 7_500, 2, k=50, center_std=12)
BIRCH1 = define_blobs_fallback("birch1", 100_000, 2, k=100, center_std=12)
LETTER = define_blobs_fallback("letter", 20_000, 16, k=26)
PENDIGITS = define_blobs_fallback("pendigits", 10_992, 16, k=10)
FLIGHTS = replace(
    define_blobs_fallback("flights", 327_346, 12, k=30, center_std=0.5), preprocess=scale
)
FLIGHTS_F32 = replace(FLIGHTS, name="flights_f32", dtype=np.float32)
FASHION = Dataset("fashion", 60_000, 784, np.float32, generate_images, "fashion")
MINILM = Dataset("wordnet_minilm", 82_115, 384, np.float32, generate_embeddings, "wordnet_minilm")
GPT2_TOKENS = Dataset("gpt2_tokens", 50_257, 768, np.float32, generate_embeddings, "gpt2_tokens")
WORDNET = Dataset(
    "wordnet", 82_115, 20_219, np.float64, generate_word_counts, "wordnet_sparse", compute_tfidf
)
