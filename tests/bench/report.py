"""How every benchmark prints."""

import signal
import sys
from statistics import median

MOST_SECONDS = 3600
_missed = []


def spread(values, unit="", scale=1):
    """The median, with the least and the most."""
    low, middle, high = (f"{value * scale:,.1f}" for value in (min(values), median(values), max(values)))
    return f"{middle}{unit} ({low} to {high})"


def goal(name, value, *, least=float("-inf"), most=float("inf")):
    bound = f"at least {least:,g}" if most == float("inf") else f"at most {most:,g}"
    met = least <= value <= most
    shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    print(f"  {'met   ' if met else 'MISSED'}  {name}: {shown} ({bound})", flush=True)
    if not met:
        _missed.append(name)


def run(*benchmarks):
    """Run them all, and exit non-zero if a goal was missed."""
    # As an interrupt, so that the servers are still stopped.
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.default_int_handler)
    signal.alarm(MOST_SECONDS)
    for benchmark in benchmarks:
        benchmark()
    sys.exit(bool(_missed))
