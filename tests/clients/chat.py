"""The chat that each client has: two questions, each of which makes the agent call the client's tool."""

CITIES = ["Oslo", "Malmö"]
REPLIES = [
    "alice asked for Oslo: sun in Oslo",
    "alice asked for Oslo and Malmö: sun in Oslo, sun in Malmö",
]


def forecast(city: str) -> str:
    """The weather in a city."""
    return f"sun in {city}"
