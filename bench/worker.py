"""Call functions of measurement.py in another environment's interpreter.

The parent process pickles `(function, arguments)` to the worker's stdin, and reads
`(result, exception)` from its stdout. The function reads the clock itself, so neither start-up nor
transfer is timed. One worker serves a whole run, so it is as warm as the parent process.
"""

import os
import pickle
import subprocess
import sys
import traceback
import warnings

from environments import get_interpreter, get_subprocess_variables
from libraries import UnavailableError

PICKLE_PROTOCOL = 5


class Worker:
    def __init__(self, environment):
        self._process = subprocess.Popen(
            [get_interpreter(environment), __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=get_subprocess_variables(),
        )

    def call_function(self, function, *arguments):
        """Return the result, or raise ChildProcessError with the function's traceback."""
        try:
            send_message(self._process.stdin, (function, arguments))
            result, exception = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError) as error:
            error.add_note(f"{self._process.args[0]} exited with status {self._process.wait()}")
            raise
        except BaseException:  # after an interrupt, the next call would read this call's response
            self._process.kill()
            self._process.wait()
            raise
        if exception:
            raise exception
        return result

    def is_running(self):
        return self._process.poll() is None

    def close(self):
        self._process.communicate()


class WorkerPool:
    """One worker for each environment in `directory`, started on first use and after a crash."""

    def __init__(self, directory):
        self.directory, self.workers = directory, {}

    def call_function(self, environment_name, function, *arguments):
        """Return `function(*arguments)`, computed in this process if `environment_name` is None."""
        if environment_name is None:
            return function(*arguments)
        worker = self.workers.get(environment_name)
        if not (worker and worker.is_running()):
            environment = self.directory / environment_name
            if not get_interpreter(environment).exists():
                raise UnavailableError(f"{environment} is not built: see bench/environments.py")
            worker = self.workers[environment_name] = Worker(environment)
        return worker.call_function(function, *arguments)

    def close(self):
        for worker in self.workers.values():
            if worker.is_running():
                worker.close()


def send_message(stream, message):
    pickle.dump(message, stream, PICKLE_PROTOCOL)
    stream.flush()


def handle_request(function, arguments):
    try:
        return function(*arguments), None
    except UnavailableError as error:
        return None, error
    except Exception:  # the parent process may be unable to import the exception's class
        return None, ChildProcessError(traceback.format_exc())


def serve_requests():
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's output must not enter the pipe
    warnings.simplefilter("ignore")  # as in pytest.ini
    while sys.stdin.buffer.peek(1):
        send_message(responses, handle_request(*pickle.load(sys.stdin.buffer)))


if __name__ == "__main__":
    serve_requests()
