from agenthost.models.erasure import Erasure

__all__ = ["Erasure"]
