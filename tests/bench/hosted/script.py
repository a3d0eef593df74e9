"""What every side's agent says. The first piece proves that it was given its whole history."""

PIECES = 50


def pieces(earlier_messages):
    return [f"{earlier_messages} ", *(f"word{number} " for number in range(1, PIECES))]
