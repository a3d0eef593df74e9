"""Chat Completions, as a translation to and from the Responses protocol."""
