"""The operators' admin: one `ModelAdmin` in each file, on a site of its own."""
