from argparse import ArgumentParser
from typing import Any

from agenthost.governance import answers
from agenthost.management.answers import AnswersCommand
from agenthost.ops.answers import RatedTurnSerializer


class Command(AnswersCommand):
    help = "List the turns that users have rated down, newest rating first."
    serializer, detail = RatedTurnSerializer, "rating"

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--rating", choices=["down", "up"], default="down", help="Defaults to down.")

    def handle(self, *, rating: str, **options: Any) -> None:
        self.show(answers.rated(rating), **options)
