"""Temperatures that follow the run.

Whatever the problem and its units, a chain does its useful work while it accepts a certain share
of uphill moves: from about a tenth of its proposals, where it is barely molten, down to about one
in a scan of all its moves, where it is frozen. So a cooling lowers that share, most slowly in the
middle, and feedback finds the temperature that gives it. Moves that leave the energy as it is do
not count, since they are accepted at any temperature.

The idea of steering by the acceptance rate is Lam and Delosme's (1988).
"""

import math
from dataclasses import dataclass

HOT_SHARE = 0.1  # of the proposals, that are accepted uphill at the start
COLD_MOVES = 1.0  # accepted uphill in a scan of all of a state's moves, at the end
FEWEST_UPHILL = 0.4  # expected in a stage; a lower share could not be told from none
LINGERING = 0.5  # the share falls this much more slowly mid-way, and this much faster at the ends
USUAL_FALL, SLACK = 10.0, 2.0  # of the temperature over a cooling, and the margin on that
USUAL_LAG = 3.0  # in a usual cooling, the share falls at most this much less than the temperature
GAIN = 0.25  # the share grows about as the fourth power of the temperature, or faster
LARGEST_CHANGE = 2.0  # of the temperature's logarithm, at one stage
GAP = 30.0  # an energy that varies this much less than the temperature is not being annealed
DEEPEST_FALL, HIGHEST_RISE = 200.0, 30.0  # of that logarithm, from where it began


@dataclass
class Thermostat:
    """Corrects the temperature after each stage of a cooling. Checkpoints store its fields.

    Attributes:
        origin: The first temperature.
        hot_share: The share of uphill moves to aim for at first.
        cold_share: The share to aim for at the end.
        shift: The logarithm of the present temperature over `origin`.
        anchor: The `shift` from which the present scale of energy began to be cooled.
        gain: The part of the last error that was corrected.
        error: The logarithm of the share wanted over the share found, at the last stage.
        energy: The chains' mean energy after the last stage.
        swing: How far a typical chain's energy moved in that stage.
    """

    origin: float
    hot_share: float
    cold_share: float
    shift: float = 0.0
    anchor: float = 0.0
    gain: float = GAIN
    error: float = 0.0
    energy: float = math.nan
    swing: float = math.nan

    @property
    def temperature(self) -> float:
        """The temperature for the next stage."""
        return self.origin * math.exp(self.shift)

    def adjust(self, progress: float, steps: int, chains: int, uphill: int, energy: float) -> None:
        """Take in a stage of `steps` that ended at `progress`, with the chains' mean `energy`."""
        error = self._error(progress, steps * chains, uphill)
        # An error that stays large means that the temperature is far from where it should be.
        is_far = abs(error) > 1 and error * self.error > 0
        self.gain, self.error = min(2 * self.gain, 1.0) if is_far else GAIN, error
        change = min(max(self.gain * error, -LARGEST_CHANGE), LARGEST_CHANGE)
        # Between two scales of energy, such as a penalty's and a cost's, the large moves are frozen
        # and the small ones free. The share then barely falls with the temperature, so skip ahead,
        # and aim at half the share found at most, since only the small moves are left.
        swing = abs(energy - self.energy) * math.sqrt(chains)
        is_gap = error < 0 and 0 < GAP * (swing + self.swing) < 2 * self.temperature
        if is_gap:
            change = -math.log(GAP)
            left = min(uphill / (steps * chains) / 2 / self.hot_share, 1.0)
            self.hot_share, self.cold_share = self.hot_share * left, self.cold_share * left
        self.shift = min(max(self.shift + change, -DEEPEST_FALL), HIGHEST_RISE)
        self.anchor = self.shift if is_gap or progress == 0 else self.anchor
        self.energy, self.swing = energy, swing

    def _error(self, progress: float, proposals: int, uphill: int) -> float:
        """Return the logarithm of the uphill moves wanted over those that count."""
        cold_share = min(max(self.cold_share, FEWEST_UPHILL / proposals), self.hot_share / 4)
        along = progress + LINGERING * math.sin(math.tau * progress) / math.tau
        wanted = proposals * self.hot_share * (cold_share / self.hot_share) ** along
        weight = self._weight(progress, uphill / proposals)
        return math.log((wanted + 1) / (weight * uphill + 1))

    def _weight(self, progress: float, share: float) -> float:
        """Return how much an uphill move counts, from 0 to 1.

        Where ever smaller moves stay in reach, their share falls as the temperature does, and
        chasing them would cool far too soon. So once the temperature has fallen further than
        usual, moves count for less, as their size does. A share that falls much more slowly shows
        an energy that spans many decades, such as a high power, and all its moves count.
        """
        size = math.exp(self.shift - self.anchor)
        size = max(size, (share / self.hot_share / USUAL_LAG) ** 2 / size)
        return min(SLACK * USUAL_FALL**progress * size, 1.0)
