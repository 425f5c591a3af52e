"""Two-step expected improvement as a BoTorch acquisition function."""

from dataclasses import replace
from functools import cached_property

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.exceptions import UnsupportedError
from botorch.models.model import Model
from torch import Tensor

from torchopt.bayes.criteria.builtin import two_step_criterion
from torchopt.bayes.criteria.draws import Draws
from torchopt.bayes.criteria.fantasies import draw_fantasies
from torchopt.bayes.criteria.step import Iteration, Situation
from torchopt.bayes.maximize.ascent import Score
from torchopt.bayes.maximize.domain import Domain
from torchopt.bayes.maximize.plans import Plans
from torchopt.bayes.models.posterior import Posterior
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import generator, resolve_seed

_CHUNK = {"cpu": 1 << 19, "cuda": 1 << 23}  # elements of the largest tensor in the inner search
_FANTASIES, _CANDIDATES, _NEIGHBOURS = range(3)  # random streams


class TwoStepExpectedImprovement(AcquisitionFunction):
    """The expected improvement of evaluating a point, then the best next point within `bounds`.

    `model` is read once, so build a new acquisition after a refit. `bounds` is BoTorch's 2 x d
    tensor. `best_f` is by default the best posterior mean at an observed point. `reward` is
    "total", "fixed_incumbent" or "second_step".
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        model: Model,
        bounds: Tensor,
        best_f: float | Tensor | None = None,
        num_fantasies: int = 64,
        *,
        reward: str = "total",
        maximize: bool = True,
        seed: int | None = 0,
    ) -> None:
        super().__init__(model)
        self.seed = resolve_seed(seed)
        self.bounds = bounds
        self._low, high = _check_bounds(bounds, model)
        self._width = torch.where(high > self._low, high - self._low, 1)
        sign = 1.0 if maximize else -1.0
        posterior = Posterior(model, (self._low, self._width), sign)
        self._scale, self._batch = posterior.scale, posterior.y.shape[:-1]

        incumbent = posterior.fitted().amax(-1)
        if best_f is not None:
            best = torch.as_tensor(best_f, dtype=torch.float64, device=high.device).detach()
            if best.numel() not in (1, self._batch.numel()) or not best.isfinite().all():
                raise InputError(f"best_f must be one finite number for each model, not {best_f}")
            best = best.reshape(self._batch if best.numel() > 1 else ())
            incumbent = (sign * best - posterior.shift) / posterior.scale
        stream = generator(self.seed, _FANTASIES)
        criterion = two_step_criterion(stream, high.device, reward, num_fantasies)
        self.fantasies = criterion.fantasies
        iteration = Iteration(1, 2, Draws(self.seed, range(1), high.device))
        situation = Situation(posterior, incumbent.expand(self._batch), iteration)
        box = Domain(torch.zeros_like(high), (high - self._low) / self._width)
        self._plans = Plans(situation, criterion, box)

    def forward(self, X: Tensor) -> Tensor:
        """The values [b] of points [b, 1, d]; `b` broadcasts against the model's batch shape."""
        return self._evaluate(X, self._plans)

    def follow_ups(self, X: Tensor) -> Tensor:
        """The best next point [b, k, d] after each of the `fantasies` at points [b, 1, d]."""
        flat = self._map_plans(lambda plan: plan[..., 1:, :].flatten(-2), X, self._plans)
        return (self._low + self._width * flat.unflatten(-1, (-1, len(self._low)))).to(X.dtype)

    def standard_error(self, X: Tensor, shifts: int = 8) -> Tensor:
        """The standard error [b] of `forward`, from that many independent sets of fantasies."""
        if shifts < 2:
            raise InputError(f"a standard error needs at least 2 shifts, not {shifts}")
        values, count = [], len(self.fantasies.nodes)
        for shift in range(shifts):
            others = draw_fantasies(count, generator(self.seed, _FANTASIES, shift), X.device)
            criterion = replace(self._plans.criterion, fantasies=others)
            values.append(self._evaluate(X.detach(), replace(self._plans, criterion=criterion)))
        return torch.stack(values).std(0)

    @torch.inference_mode(False)
    def optimize(self) -> tuple[Tensor, Tensor]:
        """The best point [1, d] and its value, as `optimize_acqf(q=1)` returns them, much sooner.

        It moves the point together with its follow-ups, so the value can fall slightly short of
        `forward`'s. A batched model gets a point for each member.
        """
        unit, log_value = self._plans.maximize(generator(self.seed, _CANDIDATES))
        point = (self._low + self._width * unit).to(self.bounds).clamp(*self.bounds)
        return point[..., None, :], (self._scale * log_value.exp()).to(point)

    def set_X_pending(self, X_pending: Tensor | None = None) -> None:
        if X_pending is not None:
            raise UnsupportedError(
                "TwoStepExpectedImprovement takes no pending points; use BayesOptimizer.ask(n)"
            )

    @cached_property
    def _inner(self) -> Tensor:
        return self._plans.candidates(generator(self.seed, _CANDIDATES))[1]

    def _evaluate(self, X: Tensor, plans: Plans) -> Tensor:
        log_values = self._map_plans(lambda plan: plans.log_value(plan)[..., None], X, plans)
        return (self._scale * log_values[..., 0].exp()).to(X.dtype)

    def _map_plans(self, function: Score, X: Tensor, plans: Plans) -> Tensor:
        """`function`, from [..., 1 + k, d] to [..., m], of each point with its follow-ups."""
        d = len(self._low)
        if X.shape[-2:] != (1, d):
            raise InputError(f"expected points of shape [b, 1, {d}] (q=1), not {list(X.shape)}")
        # Dimensions that the model's batch does not span are gathered into one, in front.
        shape = torch.broadcast_shapes(X.shape[:-2], self._batch)
        padded = (1,) * (len(shape) - len(self._batch)) + self._batch
        shared = tuple(axis for axis, size in enumerate(padded) if size == 1)
        front = tuple(range(len(shared)))
        unit = ((X[..., 0, :] - self._low) / self._width).expand(*shape, d).movedim(shared, front)

        n = plans.posterior.y.shape[-1]
        size = self._batch.numel() * max(2 * len(self.fantasies.nodes), 128) * max(n, d * d)
        results = []
        for outer in unit.reshape(-1, *self._batch, d).split(_CHUNK[X.device.type] // size + 1):
            # At a maximum, the inner points' own motion adds nothing to the gradient.
            with torch.inference_mode(False), torch.no_grad():
                stream = generator(self.seed, _NEIGHBOURS)
                inner = plans.follow_ups(outer.clone(), self._inner, stream)
            results.append(function(torch.cat([outer[..., None, :], inner], -2)))
        return torch.cat(results).view(*unit.shape[:-1], -1).movedim(front, shared)


def _check_bounds(bounds: Tensor, model: Model) -> Tensor:
    if not isinstance(bounds, Tensor) or bounds.ndim != 2 or len(bounds) != 2:
        found = list(bounds.shape) if isinstance(bounds, Tensor) else type(bounds).__name__
        raise InputError(
            f"bounds must be a 2 x d tensor, a row of lows and a row of highs, not {found}"
        )
    if not (bounds.isfinite().all() and (bounds[0] <= bounds[1]).all()):
        raise InputError(
            f"bounds must be finite, and no low may exceed its high: {bounds.tolist()}"
        )
    return bounds.detach().to(next(model.parameters(), bounds).device, torch.float64)
