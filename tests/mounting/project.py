"""Running the shop's commands."""

EMAIL, PASSWORD = "boss@shop.example", "a long enough password"


def succeed(shop, *arguments):
    done = shop.run(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
