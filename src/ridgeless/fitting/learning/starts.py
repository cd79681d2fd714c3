"""Where learning may start again: at scales from the rows' spacing to their range, and at the periods that show."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.signal import find_peaks
from torch import Tensor

from ridgeless.fitting.learning.gaussian import solve_gaussian
from ridgeless.fitting.learning.parameters import Parameters, Period

# A trial has these variances of the noise, as multiples of the function's.
_NOISE_RATIOS = (1.0, 0.03, 0.001)
# A ladder's scales are this factor apart, from the rows' spacing to this many times their spread.
_RUNG = math.log(3)
_TOP = math.log(3)
_MOST_RUNGS = 10
# While one scale climbs its ladder, the others are this much longer than usual, and so hardly count.
_ASIDE = math.log(10)
_MOST_LADDERS = 12
# A period with no bounds is sought within this factor of the given one. With a factor of 2 its double would compete.
_PERIOD_RANGE = 1.5
_MOST_FREQUENCIES = 2048
_PEAKS_TRIED = 3
_FLAT_PERIODIC_SCALE = math.log(1e6)


class Start(NamedTuple):
    """A kernel's `logs`, with the multiple of that kernel and the noise that best suit each target."""

    loss: float
    logs: Tensor
    amplitudes: Tensor
    noises: Tensor
    coef: Tensor


@dataclass(frozen=True)
class Starts:
    """It judges starts on a few rows by the Gaussian likelihood alone, which takes a fraction of a step of learning."""

    parameters: Parameters
    x: Tensor
    targets: Tensor
    inverse_weights: Tensor
    basis: Tensor
    rng: np.random.Generator

    def promising(self) -> list[Start]:
        """List, best first, the starts that beat their neighbours, and so are likely to lead to different maxima."""
        parameters = self.parameters
        usual = self._with_best_periods(parameters.balanced(parameters.usual)).logs
        found = []
        if parameters.periods:
            found.append(self._with_best_periods(parameters.start))
        for ladder in self._ladders(usual):
            rungs = [self._judged(parameters.balanced(logs)) for logs in ladder]
            peaks, _ = find_peaks([-math.inf, *(-rung.loss for rung in rungs), -math.inf])
            found += [rungs[peak - 1] for peak in peaks]
        return sorted(found, key=lambda start: start.loss)

    def drawn(self, around: Tensor) -> Iterator[Start]:
        """Yield starts with the periods of `around`, and with random scales and amplitudes."""
        parameters = self.parameters
        while True:
            logs = around.clone()
            for scale in parameters.scales:
                # Rows are further apart in many columns than in each.
                shortest = scale.usual + (scale.shortest - scale.usual) / math.sqrt(len(parameters.scales))
                logs[scale.place] = self.rng.uniform(min(shortest, scale.usual), scale.usual + _TOP)
            logs = parameters.balanced(logs)
            logs[parameters.amplitudes] += logs.new_tensor(self.rng.uniform(-4, 0, len(parameters.amplitudes)))
            yield self._judged(logs)

    def _ladders(self, usual: Tensor) -> Iterator[list[Tensor]]:
        """Move all scales together, and then each alone, since fine detail in one column is lost among many."""
        scales = self.parameters.scales
        if not scales:
            yield [usual]
            return
        groups = [scales]
        if len(scales) > 1:
            groups += [[scales[place]] for place in self.rng.permutation(len(scales))[:_MOST_LADDERS]]
        for group in groups:
            longest = np.array([scale.usual + _TOP for scale in group])
            shortest = np.minimum([scale.shortest + _RUNG / 2 for scale in group], longest - 2 * _RUNG)
            count = min(1 + round((longest - shortest).max() / _RUNG), _MOST_RUNGS)
            ladder = usual.repeat(count, 1)
            ladder[:, [scale.place for scale in scales]] += _ASIDE
            ladder[:, [scale.place for scale in group]] = usual.new_tensor(np.linspace(shortest, longest, count))
            yield list(ladder)

    def _with_best_periods(self, logs: Tensor) -> Start:
        """Try the peaks of the periodogram of what the kernel leaves when its periodic factors are constant."""
        periods = self.parameters.periods
        best = self._judged(logs)
        if not periods:
            return best
        flat = logs.clone()
        flat[list(itertools.chain.from_iterable(period.scales for period in periods))] = _FLAT_PERIODIC_SCALE
        residuals = self._judged(flat).coef
        for period in periods:
            for value in self._peaks(period, float(logs[period.place].exp()), residuals):
                trial = best.logs.clone()
                trial[period.place] = math.log(value)
                best = min(best, self._judged(trial), key=lambda start: start.loss)
        return best

    def _peaks(self, period: Period, given: float, residuals: Tensor) -> list[float]:
        turns = self.x[:, period.columns] / given
        turns = turns - turns[0]
        # A peak's width is about the reciprocal of the turns that the rows span.
        step = 1 / (8 * max(float(turns.std(0, correction=0).max()) * 12**0.5, 2))
        box = self.parameters.box
        shortest = float(box.lows[period.place].exp()) or given / _PERIOD_RANGE
        longest = float(box.highs[period.place].exp().nan_to_num(posinf=given * _PERIOD_RANGE))
        below = min(int((1 - given / longest) / step), _MOST_FREQUENCIES // 2)
        above = min(int((given / shortest - 1) / step), _MOST_FREQUENCIES // 2)
        frequencies = 1 + step * np.arange(-below, above + 1)
        residuals = (residuals / residuals.norm(dim=0)).nan_to_num(0)
        power = turns.new_zeros(len(frequencies))
        for column in turns.T:
            angles = torch.outer(column.new_tensor(2 * math.pi * frequencies), column)
            power += ((angles.cos() @ residuals).square() + (angles.sin() @ residuals).square()).sum(1)
        heights = power.cpu().numpy()
        peaks, _ = find_peaks(heights)
        highest = peaks[np.argsort(-heights[peaks])[:_PEAKS_TRIED]]
        return (given / frequencies[highest]).tolist()

    def _judged(self, logs: Tensor) -> Start:
        """At a given ratio of noise to function, the likeliest amplitude is yᵀPy over the degrees of freedom."""
        n, p = self.basis.shape
        freedom = max(n - p, 1)
        logs = self.parameters.box.clamp(logs)
        ridges = self.x.new_tensor(_NOISE_RATIOS) * self.parameters.variance * self.inverse_weights.reciprocal().mean()
        gram = self.parameters.matrix(logs, self.x)
        fits = [solve_gaussian(gram, ridge * self.inverse_weights, self.targets, self.basis) for ridge in ridges]
        coefs = torch.stack([fit.coef for fit in fits])
        amplitudes = ((coefs * self.targets).sum(1) / freedom).clamp(min=1e-12)
        half_logdets = torch.stack([fit.half_logdet for fit in fits])
        losses = half_logdets[:, None] + freedom / 2 * amplitudes.log()
        least, best = losses.nan_to_num(1e100, 1e100, 1e100).min(0)
        columns = torch.arange(len(best), device=best.device)
        amplitudes = amplitudes[best, columns]
        return Start(float(least.sum()), logs, amplitudes, amplitudes * ridges[best], coefs[best, :, columns].T)
