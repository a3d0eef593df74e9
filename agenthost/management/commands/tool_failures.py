from typing import Any

from agenthost.governance import answers
from agenthost.management.answers import AnswersCommand
from agenthost.ops.answers import ToolFailureSerializer


class Command(AnswersCommand):
    help = "List the turns in which a tool failed, newest first."
    serializer, detail = ToolFailureSerializer, "tool"

    def handle(self, **options: Any) -> None:
        self.show(answers.with_failed_tool(), **options)
