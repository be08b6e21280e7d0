"""The long form of the fault test: python -m tests.faults [--passes 20] [--seed 1]"""

import sys
import time
from argparse import ArgumentParser
from contextlib import ExitStack

from tests.faults.trial import Trial

parser = ArgumentParser(description=__doc__)
parser.add_argument("--passes", type=int, default=20, help="how often each fault strikes")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

started = time.monotonic()
with ExitStack() as stack:
    trial = Trial(options.seed, stack)
    trial.inflict(options.passes, lambda done: print(f"{done} faults", file=sys.stderr))
    trial.verify()
faults = sum(amount for name, amount in trial.figures.items() if name.startswith("fault: "))
for name, amount in sorted(trial.figures.items()):
    print(f"{amount:>9,}  {name}")
print(f"Seed {options.seed}: {faults} faults in {time.monotonic() - started:.0f} s, and every promise held.")
