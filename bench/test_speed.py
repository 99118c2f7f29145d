"""Time one library on one workload, and check that its result agrees with the first library's."""

from measurement import measure_time
from results import describe_differences

# In seconds, by --size: the timeout for repeating a call, and the pause before timing it.
TIMEOUT = {"quick": 0.3, "full": 1.5}
PAUSE = {"quick": 0.1, "full": 0.25}


def test_time(pytestconfig, record_measurement, records, workload):
    size, seed = pytestconfig.option.size, pytestconfig.option.seed
    record = record_measurement(measure_time, seed, TIMEOUT[size], PAUSE[size])

    # On arbitrary inputs, correct fits can reach different local optima: the tables mark those.
    if workload.suite == "main":
        first = next(other for other in records if other["workload"] == workload.name)
        assert not describe_differences(first, record)
