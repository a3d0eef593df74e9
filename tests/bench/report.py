"""How every benchmark prints."""

from statistics import median


def spread(values, unit="", scale=1):
    """The median, with the least and the most."""
    low, middle, high = (f"{value * scale:,.1f}" for value in (min(values), median(values), max(values)))
    return f"{middle}{unit} ({low} to {high})"


def goal(name, value, *, least=float("-inf"), most=float("inf")):
    bound = f"at least {least:,g}" if most == float("inf") else f"at most {most:,g}"
    print(f"  {'met   ' if least <= value <= most else 'MISSED'}  {name}: {value:,.4g} ({bound})", flush=True)
