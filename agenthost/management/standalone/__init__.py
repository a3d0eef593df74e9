"""Django's and axes' commands for accounts, with the audit entries that `operators` writes.

This is an app that only the standalone service installs, so a mounting project keeps its own commands.
"""
