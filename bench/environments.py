"""Build the virtual environments in which the benchmark runs other libraries and commits.

    python bench/environments.py peers python3.13    # requirements-peers.txt, on that interpreter
    python bench/environments.py commit bd34bba      # a commit of fastk, for `--baseline`

Each command replaces one subdirectory of `--environments`, named `peers` or by the commit's hash.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

BENCH_DIRECTORY = Path(__file__).resolve().parent
DEFAULT_DIRECTORY = BENCH_DIRECTORY / ".environments"
PEERS_ENVIRONMENT = "peers"
# A commit's environment gets the current environment's versions of these, so only fastk differs.
PINNED_PACKAGES = ["numpy", "scipy", "scikit-learn", "pandas", "dask", "distributed"]


def get_interpreter(environment):
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def get_subprocess_variables():
    """Return os.environ without PYTHONPATH, which could shadow an environment's packages."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run_git(*arguments):
    command = ["git", "-C", BENCH_DIRECTORY.parent, *arguments]
    return subprocess.check_output(command, text=True).strip()


def resolve_commit(revision):
    """Return the first 7 digits of the hash of a git revision: the name of its environment."""
    return run_git("rev-parse", "--verify", f"{revision}^{{commit}}")[:7]


def build_environment(environment, interpreter, pip_arguments):
    options = {"check": True, "env": get_subprocess_variables()}
    subprocess.run([interpreter, "-m", "venv", "--clear", environment], **options)
    install = [get_interpreter(environment), "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, *pip_arguments], **options)
    print(f"Built {environment}")


def build_peers_environment(directory, interpreter):
    requirements = ["--requirement", BENCH_DIRECTORY / "requirements-peers.txt"]
    build_environment(directory / PEERS_ENVIRONMENT, interpreter, requirements)


def build_commit_environment(directory, revision):
    commit = resolve_commit(revision)
    pins = [f"{name}=={version(name)}" for name in PINNED_PACKAGES]
    with tempfile.TemporaryDirectory() as temporary_directory:
        archive = Path(temporary_directory, "fastk.tar.gz")
        run_git("archive", "--prefix=fastk/", f"--output={archive}", commit)
        build_environment(directory / commit, sys.executable, [archive, *pins])


def main():
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--environments",
        type=Path,
        default=DEFAULT_DIRECTORY,
        metavar="DIRECTORY",
        help="default: bench/.environments",
    )
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    peers = commands.add_parser("peers", parents=[common], help="install requirements-peers.txt")
    peers.add_argument("interpreter", help="name or path of a Python 3.13 executable")
    commit = commands.add_parser("commit", parents=[common], help="compile a commit of fastk")
    commit.add_argument("revision", help="a git hash, tag or branch")
    arguments = parser.parse_args()

    if arguments.command == "peers":
        build_peers_environment(arguments.environments, arguments.interpreter)
    else:
        build_commit_environment(arguments.environments, arguments.revision)


if __name__ == "__main__":
    main()
