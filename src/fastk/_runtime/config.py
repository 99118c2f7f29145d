"""The version and the runtime configuration."""

from fastk._cpu import get_supported_paths
from fastk._runtime import dispatch
from fastk._runtime.threads import resolve_thread_count

__version__ = "0.2.0"


def show_config() -> None:
    """Print the version, the CPU path in use and the default number of threads.

    Examples
    --------
    >>> show_config()  # doctest: +ELLIPSIS
    fastk ...
    CPU path: ...
    threads: ...
    """
    print(f"fastk {__version__}")
    print(f"CPU path: {dispatch.cpu_path} (this CPU runs {', '.join(get_supported_paths())})")
    print(f"threads: {resolve_thread_count(None)}")
