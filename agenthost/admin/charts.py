"""The dashboard's charts, as Chart.js takes them."""

import json
from collections import Counter
from dataclasses import dataclass
from datetime import date

PURPLE, LILAC, RED, AMBER, GREEN = "#9333ea", "#d8b4fe", "#ef4444", "#f59e0b", "#10b981"
_GREY = "#8b93a1"
_OPTIONS = {
    "animation": False,
    "maintainAspectRatio": False,
    "interaction": {"mode": "index", "intersect": False},
    "datasets": {"bar": {"borderRadius": 2, "maxBarThickness": 28}},
    "plugins": {"legend": {"display": False}},
    "scales": {
        "x": {
            "stacked": True,
            "grid": {"display": False},
            "ticks": {"color": _GREY, "maxTicksLimit": 6, "maxRotation": 0},
        },
        "y": {
            "stacked": True,
            "border": {"display": False},
            "grid": {"lineWidth": 0.5},
            "ticks": {"color": _GREY, "maxTicksLimit": 4, "precision": 0, "format": {"notation": "compact"}},
        },
    },
}


@dataclass(frozen=True)
class Chart:
    title: str
    days: list[date]
    # A label, a colour, and a value for each day that has one.
    series: list[tuple[str, str, Counter[date]]]

    @property
    def empty(self) -> bool:
        return not any(values.total() for _, _, values in self.series)

    @property
    def options(self) -> str:
        return json.dumps(_OPTIONS)

    @property
    def data(self) -> str:
        datasets = [
            {"label": label, "backgroundColor": colour, "data": [values[day] for day in self.days]}
            for label, colour, values in self.series
        ]
        return json.dumps({"labels": [f"{day.day} {day:%b}" for day in self.days], "datasets": datasets})
