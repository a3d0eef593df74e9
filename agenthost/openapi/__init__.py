"""The OpenAPI description of both APIs, and the page at /docs that shows it."""
