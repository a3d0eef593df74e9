from agenthost.models.accounts import DeletedAccount
from agenthost.models.erasure import Erasure
from agenthost.models.grants import Grant
from agenthost.models.submissions import Submission

__all__ = ["DeletedAccount", "Erasure", "Grant", "Submission"]
