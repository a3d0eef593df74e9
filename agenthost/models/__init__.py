from agenthost.models.erasure import Erasure
from agenthost.models.grants import Grant

__all__ = ["Erasure", "Grant"]
