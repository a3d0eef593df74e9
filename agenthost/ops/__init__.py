"""The operator API under /ops/v1/, which acts on the one tenant that its key belongs to."""
