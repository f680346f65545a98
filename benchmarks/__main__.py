"""`python -m benchmarks [NAME...]` runs benchmarks, prints their figures and writes them as JSON."""

import gc
import json
import os
import platform
import sys
from importlib import import_module
from pathlib import Path

# One thread each, so that CPU time is not spent spinning. It must be set before NumPy loads.
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}

GROUPS = {
    "speed": ["kernels", "prfm", "pipeline"],
    "quality": ["ranklens", "kuairand", "simulated", "drift"],
    "scale": ["shapes", "commands"],
}
RESULTS = Path(__file__).parent / "results"


def main(arguments: list[str]) -> None:
    known = [name for names in GROUPS.values() for name in names]
    names = [name for argument in arguments or ["speed"] for name in GROUPS.get(argument, [argument])]
    if unknown := set(names) - set(known):
        sys.exit(f"no benchmark {', '.join(unknown)}: choose from {', '.join([*GROUPS, *known])}")
    gc.set_threshold(100_000)  # as the command line does
    RESULTS.mkdir(exist_ok=True)
    for name in names:
        machine = {"cores": os.cpu_count(), "python": platform.python_version(), "load": os.getloadavg()[0]}
        text = json.dumps({"machine": machine, name: import_module(f"benchmarks.{name}").run()}, indent=1)
        (RESULTS / f"{name}.json").write_text(text + "\n")
        print(text, flush=True)


main(sys.argv[1:])
