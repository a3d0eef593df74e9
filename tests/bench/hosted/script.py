"""What every side's agent says. The first piece proves that it was given its whole history."""

PIECES = 50


def pieces(earlier_messages):
    yield f"{earlier_messages} "
    for number in range(1, PIECES):
        yield f"word{number} "
