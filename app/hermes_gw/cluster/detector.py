"""A phi-accrual failure detector: how unlikely a member's silence is, given how its heartbeats have come so far."""

import math
from collections import deque

SUSPECTED = 8
"""A live member is this late once in 10^8 beats."""

_HISTORY = 100
# In heartbeat intervals. A busy box may stall for the pause, however steady it has been.
_PAUSE = 3.0
_LEAST_DEVIATION = 0.3
# A longer gap was an outage. It says nothing of how beats come, and would slow the detection of the next one.
_LONGEST_GAP = 5.0
_LEAST_CHANCE = 1e-300


class Detector:
    """Times are seconds on one monotonic clock. Until the first beat, silence counts from `now`."""

    def __init__(self, now: float, interval: float = 0.5) -> None:
        self._interval = interval
        self._last = now
        # It starts from a steady history, so that the first few gaps do not decide alone.
        self._gaps = deque([interval] * (_HISTORY // 5), maxlen=_HISTORY)

    def heard(self, now: float) -> None:
        if 0 < (gap := now - self._last) <= _LONGEST_GAP * self._interval:
            self._gaps.append(gap)
        self._last = max(self._last, now)

    def phi(self, now: float) -> float:
        """-log10 of the chance that a beat is still to come; from 0 to 300."""
        mean = sum(self._gaps) / len(self._gaps)
        deviation = math.sqrt(sum((gap - mean) ** 2 for gap in self._gaps) / len(self._gaps))
        # Beats that come in a burst are no reason to expect the next one early.
        late = now - self._last - max(mean, self._interval) - _PAUSE * self._interval
        chance = math.erfc(late / max(deviation, _LEAST_DEVIATION * self._interval) / math.sqrt(2)) / 2
        return abs(math.log10(max(chance, _LEAST_CHANCE)))
