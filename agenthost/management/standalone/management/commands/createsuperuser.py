from django.contrib.auth.management.commands import createsuperuser

from agenthost.management.standalone.auditing import SavesAnAccount


class Command(SavesAnAccount, createsuperuser.Command):
    pass
