"""Processes: loading agents, preparing the database, serving, working and shutting down."""
