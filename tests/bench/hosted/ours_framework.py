import agenthost
from tests.bench.hosted.framework_agent import agent

agenthost.register("scripted", agent)
