from axes.management.commands import axes_reset

from agenthost.management.standalone.auditing import LiftsLocks


class Command(LiftsLocks, axes_reset.Command):
    pass
