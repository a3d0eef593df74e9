"""The HTTP face: identity, views, errors and probes."""
