"""The Responses wire format. Nothing here imports Django."""
