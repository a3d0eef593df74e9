"""The operators' admin. Its views parse, load through `access`, call one action and render."""
