"""Runs benchmarks: `python -m tests.bench [NAME ...] [--quick] [--seed N]`.

A benchmark is a module of this directory with a function `run(bench: Bench)`. The first line of its
docstring describes it. The exit status is 1 if one gave a wrong answer, could not run, or missed a target.
"""

import argparse
import re
import sys
import traceback
from importlib import import_module
from pathlib import Path

from tests.bench.harness import Bench, MissingTool

_ONLY_BY_NAME = {"sizing"}


def benchmark_names():
    modules = sorted(Path(__file__).parent.glob("*.py"))
    return [path.stem for path in modules if re.search(r"^def run\(bench\b", path.read_text(), re.M)]


def main():
    known = benchmark_names()
    usual = [name for name in known if name not in _ONLY_BY_NAME]
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(usual)}")
    parser.add_argument("--quick", action="store_true", help="small and short: checks answers, not targets")
    parser.add_argument("--seed", type=int, default=1, help="of the generated transcripts")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no benchmark {min(unknown)}; there are {', '.join(known)}")

    sys.stdout.reconfigure(line_buffering=True)
    bench = Bench(options.quick, options.seed)
    failed = []
    for name in options.names or usual:
        try:
            module = import_module(f"tests.bench.{name}")
            print(f"\n{name}: {module.__doc__.splitlines()[0]}")
            module.run(bench)
        except MissingTool as missing:
            print(f"  NOT RUN: {missing}")
            failed.append(name)
        except Exception:
            traceback.print_exc()
            failed.append(name)

    print(f"\n{len(bench.met)} targets met, {len(bench.missed)} missed.")
    if failed:
        print(f"Did not finish: {', '.join(failed)}.")
    if bench.quick:
        print("A quick run is too small for its ratios to count.")
    return 1 if failed or (bench.missed and not bench.quick) else 0


if __name__ == "__main__":
    sys.exit(main())
