"""Runs a function in a fresh process, of our environment or the peers', and keeps its result."""

import argparse
import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
CORES = os.process_cpu_count() or 1
type Result = dict[str, Any]


def run(*command: str | Path, **variables: str) -> str:
    """Returns a command's output. If it fails, so does the benchmark, with its errors."""
    env = os.environ | variables
    process = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{process.stderr}")
    return process.stdout


def call(function: str, python: str | Path = sys.executable, **arguments: Any) -> Result:
    """Calls `benchmarks.<function>`, and adds the process's whole time as `wall_seconds`."""
    start = time.perf_counter()
    output = run(python, "-m", "benchmarks.harness", function, json.dumps(arguments))
    return json.loads(output.splitlines()[-1]) | {"wall_seconds": time.perf_counter() - start}


def peers_python(folder: Path) -> Path:
    """Returns the peers' interpreter, first installing them if the folder has no PyTorch."""
    python = folder.absolute() / "bin" / "python"
    if not any(folder.glob("lib/*/site-packages/torch")):
        note(f"Installing the peers in {folder}")
        run(sys.executable, "-m", "venv", folder.absolute())
        # Building Box2D takes SWIG, which its package does not declare.
        install = (python, "-m", "pip", "install")
        path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
        run(*install, "setuptools", "swig")
        run(*install, "--no-build-isolation", "-r", "benchmarks/peers.txt", PATH=path)
    return python


def save(path: Path, result: Result) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result, indent=2))


def cached(path: Path, measure: Callable[[], Result]) -> Result:
    if not path.exists():
        result = measure()
        save(path, result)
        note(f"{path}: {result}")
    return json.loads(path.read_text())


def note(text: str) -> None:
    """Progress goes to standard error, which leaves only the table on standard output."""
    print(text, file=sys.stderr, flush=True)


def command_parser(description: str | None, names: list[str], out: str) -> argparse.ArgumentParser:
    """The arguments that every benchmark takes."""

    def known(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return name

    def folder(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("names", nargs="*", type=known, default=names, help="what to measure")
    parser.add_argument("--out", type=folder, default=f"runs/{out}", help="where results go")
    parser.add_argument("--peers", type=folder, default=".venv-peers", help="peers' environment")
    return parser


if __name__ == "__main__":
    module, name = sys.argv[1].rsplit(".", 1)
    function = getattr(importlib.import_module(f"benchmarks.{module}"), name)
    print(json.dumps(function(**json.loads(sys.argv[2]))))
