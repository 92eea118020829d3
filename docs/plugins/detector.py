"""An intent detector: a message with a valid parcel number is about that parcel."""

import re

from hermes_gw.plugin import Detection, Plugin


class Parcels:
    labels = ("track_parcel",)

    def detect(self, text: str) -> Detection | None:
        for number in re.findall(r"\b[0-9]{8}\b", text[:2000]):
            if sum(map(int, number[:-1])) % 10 == int(number[-1]):  # A check digit, which no rule could test.
                return Detection("track_parcel", 0.99, {"number": number})
        return None


def register(plugin: Plugin) -> None:
    plugin.intent_detector(Parcels())
