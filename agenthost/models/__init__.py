from agenthost.models.accounts import DeletedAccount
from agenthost.models.erasure import Erasure
from agenthost.models.grants import Grant

__all__ = ["DeletedAccount", "Erasure", "Grant"]
