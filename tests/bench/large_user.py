"""The peak memory of `export` and `erase` for a user with 10,000 turns, and for one with a tenth of that."""

import json
import os
import time
import zipfile

import psutil

from tests.bench import report, sides
from tests.bench.report import goal

SIZES = (1000, 10_000)


def talk(side, user, turns):
    caller = side.process.user(user, key=side.key)
    first = caller.say("1", model="saver")
    for _ in range(turns - 1):
        # Branches, since a chain this long would spend the whole run on loading its history.
        caller.say("1", model="saver", after=first, instructions=os.urandom(5000).hex())


def measured(side, *arguments):
    """A command's peak megabytes, its seconds, and what it printed."""
    started, command = time.perf_counter(), side.deployment.start(*arguments)
    # Sampled, since the kernel's own figure would start from the size of this process, which forked it.
    process, peak = psutil.Process(command.pid), 0
    while command.popen.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    assert command.popen.returncode == 0, command.log
    return peak / 1e6, time.perf_counter() - started, command.log


def export_and_erase():
    for database in ("sqlite", "postgresql"):
        print(f"One session whose turns each hold 10 KB and a checkpoint, on {database}")
        peaks = {}
        with sides.ours("plain", database) as side:
            for turns in SIZES:
                user, out = f"user-{turns}", side.folder / f"{turns}.zip"
                talk(side, user, turns)
                for name, *flags in (("export", "--out", out), ("erase", "--yes")):
                    peak, seconds, printed = measured(side, name, "--user", user, "--reason", "bench", *flags)
                    print(f"  {name} of {turns:,} turns: {peak:.0f} MB, {seconds:.1f} s")
                    peaks[name, turns] = peak
                with zipfile.ZipFile(out) as archive:
                    [session] = [name for name in archive.namelist() if "/c-" in name]
                    assert len(json.loads(archive.read(session))["turns"]) == turns
                assert json.loads(printed)["deleted"]["turn"] == turns
        for name in ("export", "erase"):
            goal(
                f"{name}'s peak at ten times the size",
                peaks[name, SIZES[1]] / peaks[name, SIZES[0]],
                most=1.25,
            )


if __name__ == "__main__":
    report.run(export_and_erase)
