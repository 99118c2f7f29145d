"""The passes of a k-means fit over the chunks of a Dask collection or an on-disk array."""
