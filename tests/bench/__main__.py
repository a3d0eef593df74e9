"""Runs the benchmarks on loopback, each in a process of its own. docs/performance.md explains them."""

import argparse
import signal
import subprocess
import sys

BENCHMARKS = (
    "peers",
    "streams",
    "neighbours",
    "scale",
    "long_sessions",
    "replays",
    "checkpoints",
    "pruning",
    "langgraph_disk",
    "workflows",
    "encryption",
    "upgrade",
    "steps",
    "files",
    "admin",
    "large_user",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}. All by default.")
names = parser.parse_args().names or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    parser.error(f"There is no benchmark called {', '.join(unknown)}.")

# Ctrl-C also reaches the running benchmark, which must be left to stop its servers.
signal.signal(signal.SIGINT, lambda *_: names.clear())
failed = []
for name in names:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-u", "-m", f"tests.bench.{name}"]).returncode:
        failed.append(name)
sys.exit(f"Failed, or missed a goal: {', '.join(failed)}" if failed else 0)
