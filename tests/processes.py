"""Runs what might crash, hang or change the process in one of its own."""

import os
import subprocess
import sys
from pathlib import Path

PRELUDE = "import os, resource, signal, sys, threading, time\nimport numpy as np\nimport graphlang as gl\nif True:"


def start(*args, **options):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *args], env=environment, text=True, **pipes, **options)


def finish(process):
    """Its status, stdout and stderr."""
    try:
        out, err = process.communicate(timeout=180)
    finally:
        process.kill()
    return process.returncode, out, err


def script(text):
    status, out, err = finish(start("-c", PRELUDE + text))
    assert (status, err) == (0, ""), f"{out[-500:]}\n{err}"
    return out
