"""Sending webhooks: where they may go, one request, and the attempts of a delivery."""
