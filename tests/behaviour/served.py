"""What a real process serves in the restart test."""

import os

from tests.behaviour import kinds
from tests.behaviour.ledger import Ledger

kinds.load(os.environ["KIND"]).register(
    "subject", os.environ["MODEL_URL"], Ledger(os.environ["LEDGER"]).pay, default=True
)
