"""The life of a turn: admit, run, commit."""
