from axes.management.commands import axes_reset_username

from agenthost.management.standalone.auditing import LiftsLocks


class Command(LiftsLocks, axes_reset_username.Command):
    pass
