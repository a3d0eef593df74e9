"""Queries on user data. Each takes an Owner, and runs in a transaction that has entered it."""
