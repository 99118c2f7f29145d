import os
import platform
import re
from pathlib import Path

import pytest
from hard_cases.isolated import run_isolated

import fastk
from fastk._cpu import get_supported_paths
from fastk._runtime import dispatch


def test_fastk_isa_forces_path(cpu_path):
    code = "import fastk; fastk.show_config(); print(fastk._runtime.dispatch.core.__file__)"
    version, path, threads, file = run_isolated(
        code, FASTK_ISA=cpu_path.upper(), OMP_NUM_THREADS="3"
    ).splitlines()
    assert version == f"fastk {fastk.__version__}"
    assert path.startswith(f"CPU path: {cpu_path} ")
    assert threads == "threads: 3"
    assert file == dispatch.core.__file__


def test_fastest_path_is_default():
    assert dispatch.cpu_path == (
        os.environ.get("FASTK_ISA", "").lower() or get_supported_paths()[-1]
    )


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="reads x86 CPU flags"
)
def test_supported_paths_match_the_cpu_flags_slowest_first():
    flags = set(re.search(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.M)[0].split())
    avx2 = {"avx2", "fma", "popcnt"}
    avx512 = avx2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
    required_flags = {
        "baseline": set(),
        "avx2": avx2,
        "avxvnni": avx2 | {"avx_vnni"},
        "avx512": avx512,
        "avx512vnni": avx512 | {"avx512_vnni"},
    }
    expected = [path for path, required in required_flags.items() if required <= flags]
    assert get_supported_paths() == expected


def test_unsupported_path_error_lists_supported_paths():
    with pytest.raises(ValueError, match=f"FASTK_ISA.*{get_supported_paths()[0]}"):
        dispatch.load_core("mmx")
