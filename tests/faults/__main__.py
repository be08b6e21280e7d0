"""The long form of the fault test: python -m tests.faults [--passes 20] [--seed 1] [--upgrade-from 0.1.0]"""

import sys
import time
from argparse import ArgumentParser
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.faults.trial import Trial
from tests.formats.releases import RELEASED, Release

parser = ArgumentParser(description=__doc__)
parser.add_argument("--passes", type=int, default=20, help="how often each fault strikes")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument(
    "--upgrade-from",
    choices=RELEASED["commits"],
    help="begin on this release; upgrade the hub after a sixth of the passes, and the sources after a third",
)
options = parser.parse_args()


def inflict(passes):
    trial.inflict(passes, lambda: print(f"{trial.fault_count} faults", file=sys.stderr))


started = time.monotonic()
with ExitStack() as stack:
    if commit := RELEASED["commits"].get(options.upgrade_from):
        release = Release(commit, Path(stack.enter_context(TemporaryDirectory())) / "release")
        trial = Trial(options.seed, stack, release)
        for upgrade in (trial.upgrade_hub, trial.upgrade_sources):
            inflict(max(1, options.passes // 6))
            upgrade()
    else:
        trial = Trial(options.seed, stack)
    inflict(options.passes - trial.figures["passes"])
    trial.verify()
for name, amount in sorted(trial.figures.items()):
    print(f"{amount:>9,}  {name}")
seconds = time.monotonic() - started
print(f"Seed {options.seed}: {trial.fault_count} faults in {seconds:.0f} s, and every promise held.")
