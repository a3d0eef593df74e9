import sys

from agent_framework_foundry_hosting import ResponsesHostServer

from tests.bench.hosted.framework_agent import agent

ResponsesHostServer(agent, configure_observability=None).run(host="127.0.0.1", port=int(sys.argv[1]))
