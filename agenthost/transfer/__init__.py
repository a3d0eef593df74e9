"""Moves a whole database: into a backup, out of one, or into another database."""
