"""A second, append-only database, which remembers what a restore of the first must not undo."""
