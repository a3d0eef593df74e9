"""Readiness checks, metrics and workers' heartbeats."""
