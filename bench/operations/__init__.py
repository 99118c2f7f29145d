"""The operations and their fixed workloads. To add some, add a module to this directory.

registry.py imports each module and reads three optional names: OPERATIONS (operation.py),
WORKLOADS (workload.py), and LIBRARIES for new peers (libraries.py). For example:

    from datasets import LETTER
    from libraries import Library
    from operation import Operation, summarize_model
    from workload import Workload

    def prepare_fastk_fit(fastk, inputs):  # not timed; the returned call is
        return lambda seed: fastk.KMeans(inputs.k, random_state=seed).fit(inputs.X)

    def prepare_other_fit(other, inputs):
        return lambda seed: other.Model(inputs.k, seed=seed).fit(inputs.X)

    ADAPTERS = {"fastk": prepare_fastk_fit, "other": prepare_other_fit}
    OPERATIONS = {"my_fit": Operation("My fit", ADAPTERS, summarize_model, 0.1, n_seeds=3)}
    LIBRARIES = {"other": Library("Other", ("other_package",))}
    WORKLOADS = [Workload("my_fit", LETTER, 26, "other", target=2)]

- A workload can use any module's operation, and a `Dataset` of its own. `suite="memory"` measures
  peak memory instead of time. The library `one_thread` adds a row to the table of thread scaling.
- Omit a peer from a workload where it is several times slower than the fastest.
- For a peer with no build for Python 3.15, pass `environment="peers"` to `Library`, and add it to
  requirements-peers.txt.
- Every environment imports every module. So use Python 3.13 syntax, import only NumPy, SciPy,
  scikit-learn and pandas at the top level, and use only fastk's public API, through the adapter's
  first argument.
"""
