from django.contrib.auth.management.commands import changepassword

from agenthost.management.standalone.auditing import SavesAnAccount


class Command(SavesAnAccount, changepassword.Command):
    pass
