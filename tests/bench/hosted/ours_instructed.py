"""The Agent Framework agent with instructions of 8 KB, which steps have to store."""

import random

from agent_framework import Agent

import agenthost
from tests.bench.hosted.framework_agent import ScriptedClient

words = random.Random(0).choices([f"word{number}" for number in range(500)], k=1000)
agenthost.register("scripted", Agent(client=ScriptedClient(), name="scripted", instructions=" ".join(words)))
