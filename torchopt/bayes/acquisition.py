"""The look-ahead criteria as BoTorch acquisition functions."""

from dataclasses import replace
from typing import Any

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.acquisition.input_constructors import acqf_input_constructor
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models.model import Model
from torch import Tensor

from torchopt.bayes.criteria.criterion import Criterion
from torchopt.bayes.criteria.draws import Draws
from torchopt.bayes.criteria.fantasies import draw_fantasies
from torchopt.bayes.criteria.step import Iteration, Situation
from torchopt.bayes.maximize.ascent import Score
from torchopt.bayes.maximize.categories import ModelDomain
from torchopt.bayes.maximize.plans import Plans
from torchopt.bayes.maximize.search import plans_of
from torchopt.bayes.models.posterior import Posterior
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.seeds import generator, resolve_seed

_CHUNK = {"cpu": 1 << 19, "cuda": 1 << 23}  # elements of the largest tensor in the inner search
_FANTASIES, _CANDIDATES, _NEIGHBOURS = range(3)  # random streams


class _PlanningAcquisition(AcquisitionFunction):
    """A `criterion` that plans a second point within `bounds`, with so many evaluations left."""

    @torch.inference_mode(False)
    def __init__(
        self,
        criterion: Criterion,
        remaining: int,
        model: Model,
        bounds: Tensor,
        best_f: float | Tensor | None,
        maximize: bool,
        seed: int | None,
        X_pending: Tensor | None,
    ) -> None:
        super().__init__(model)
        self.seed, self.bounds, self._criterion = resolve_seed(seed), bounds, criterion
        self._low, high = _check_bounds(bounds, model)
        self._width = torch.where(high > self._low, high - self._low, 1)
        sign, box = 1.0 if maximize else -1.0, (self._low, self._width)
        posterior = Posterior(model, box, sign)
        self._scale, self._batch = posterior.scale, posterior.y.shape[:-1]
        self._domain = ModelDomain(posterior, box, (high - self._low) / self._width)

        incumbent = posterior.fitted().amax(-1)
        if best_f is not None:
            best = torch.as_tensor(best_f, dtype=torch.float64, device=high.device).detach()
            if best.numel() not in (1, self._batch.numel()) or not best.isfinite().all():
                raise InputError(f"best_f must be one finite number for each model, not {best_f}")
            best = best.reshape(self._batch if best.numel() > 1 else ())
            incumbent = (sign * best - posterior.shift) / posterior.scale
        made = posterior.y.shape[-1]
        iteration = Iteration(made + 1, made + remaining, Draws(self.seed, range(1), high.device))
        self._situation = Situation(posterior, incumbent.expand(self._batch), iteration)
        count, stream = criterion.options["num_fantasies"], generator(self.seed, _FANTASIES)
        self.fantasies = draw_fantasies(count, stream, high.device)
        self.set_X_pending(X_pending)

    @torch.inference_mode(False)
    def set_X_pending(self, X_pending: Tensor | None = None) -> None:
        """Points [m, d] that are being evaluated. They are taken to give what is predicted."""
        super().set_X_pending(X_pending)
        posterior, incumbent, iteration, _ = self._situation
        if X_pending is not None and X_pending.numel():
            unit = self._to_unit(X_pending.detach()).expand(*self._batch, -1, -1)
            posterior, count = posterior.believing(unit), unit.shape[-2]
            incumbent = incumbent.maximum(posterior.y[..., -count:].amax(-1))
            iteration = replace(iteration, evaluation=iteration.evaluation + count)
        plans = plans_of(self._criterion, Situation(posterior, incumbent, iteration), self._domain)
        self._plans = replace(plans, criterion=replace(plans.criterion, fantasies=self.fantasies))
        self._inner: Tensor | None = None

    def forward(self, X: Tensor) -> Tensor:
        """The values [b] of points [b, 1, d]; `b` broadcasts against the model's batch shape."""
        return self._evaluate(X, self._plans)

    def follow_ups(self, X: Tensor) -> Tensor:
        """The best next point [b, k, d] after each of the `fantasies` at points [b, 1, d]."""
        flat = self._map_plans(lambda plan: plan[..., 1:, :].flatten(-2), X, self._plans)
        return (self._low + self._width * flat.unflatten(-1, (-1, len(self._low)))).to(X.dtype)

    def standard_error(self, X: Tensor, shifts: int = 8) -> Tensor:
        """The standard error [b] of `forward`, from that many independent sets of fantasies."""
        values, count = [], len(self.fantasies.nodes)
        for shift in range(whole_number("shifts", shifts, 2)):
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

    def _to_unit(self, X: Tensor) -> Tensor:
        return (X - self._low) / self._width

    def _evaluate(self, X: Tensor, plans: Plans) -> Tensor:
        log_values = self._map_plans(lambda plan: plans.log_value(plan)[..., None], X, plans)
        return (self._scale * log_values[..., 0].exp()).to(X.dtype)

    def _map_plans(self, function: Score, X: Tensor, plans: Plans) -> Tensor:
        """`function`, from [..., 1 + k, d] to [..., m], of each point with its follow-ups."""
        d = len(self._low)
        if X.shape[-2:] != (1, d):
            raise InputError(
                f"expected points of shape [b, 1, {d}] (q=1), not {list(X.shape)}; "
                "for several points, pass sequential=True to optimize_acqf"
            )
        self._domain.check_categories(unit := self._to_unit(X[..., 0, :]))
        # Dimensions that the model's batch does not span are gathered into one, in front.
        shape = torch.broadcast_shapes(X.shape[:-2], self._batch)
        padded = (1,) * (len(shape) - len(self._batch)) + self._batch
        shared = tuple(axis for axis, size in enumerate(padded) if size == 1)
        front = tuple(range(len(shared)))
        unit = unit.expand(*shape, d).movedim(shared, front)

        n = plans.posterior.y.shape[-1]
        size = self._batch.numel() * max(2 * len(self.fantasies.nodes), 128) * max(n, d * d)
        results = []
        for outer in unit.reshape(-1, *self._batch, d).split(_CHUNK[X.device.type] // size + 1):
            # At a maximum, the inner points' own motion adds nothing to the gradient.
            with torch.inference_mode(False), torch.no_grad():
                if self._inner is None:
                    self._inner = plans.candidates(generator(self.seed, _CANDIDATES))[1]
                stream = generator(self.seed, _NEIGHBOURS)
                inner = plans.follow_ups(outer.clone(), self._inner, stream)
            results.append(function(torch.cat([outer[..., None, :], inner], -2)))
        return torch.cat(results).view(*unit.shape[:-1], -1).movedim(front, shared)


class TwoStepExpectedImprovement(_PlanningAcquisition):
    """The expected improvement of evaluating a point, then the best next point within `bounds`.

    `model` is read once, so build a new acquisition after a refit. `bounds` is BoTorch's 2 x d
    tensor. `best_f` is by default the best posterior mean at an observed point. `reward` is
    "total", "fixed_incumbent" or "second_step".
    """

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
        X_pending: Tensor | None = None,
    ) -> None:
        criterion = Criterion("two_step_ei", reward=reward, num_fantasies=num_fantasies)
        super().__init__(criterion, 2, model, bounds, best_f, maximize, seed, X_pending)


class LookaheadExpectedImprovement(_PlanningAcquisition):
    """The look-ahead with `remaining` evaluations left, this one and the pending ones included.

    With two it is `TwoStepExpectedImprovement`, whose other arguments it shares, and with one, EI.
    """

    def __init__(
        self,
        model: Model,
        bounds: Tensor,
        remaining: int,
        best_f: float | Tensor | None = None,
        num_fantasies: int = 64,
        *,
        maximize: bool = True,
        seed: int | None = 0,
        X_pending: Tensor | None = None,
    ) -> None:
        criterion = Criterion("lookahead", num_fantasies=num_fantasies)
        remaining = whole_number("remaining", remaining, 1)
        super().__init__(criterion, remaining, model, bounds, best_f, maximize, seed, X_pending)


@acqf_input_constructor(TwoStepExpectedImprovement, LookaheadExpectedImprovement)
def _inputs_from_ax(
    model: Model,
    bounds: Any,
    posterior_transform: Any = None,
    constraints: Any = None,
    X_pending: Tensor | None = None,
    remaining: int | None = None,
    best_f: float | Tensor | None = None,
    num_fantasies: int | None = None,
    reward: str | None = None,
) -> dict[str, Any]:
    """Ax gives (low, high) pairs, and the direction as the weight of a transform."""
    is_sign = isinstance(posterior_transform, ScalarizedPosteriorTransform | None)
    if constraints or not is_sign or model.num_outputs > 1:
        raise InputError("this acquisition takes one objective and no outcome constraints")
    if not isinstance(bounds, Tensor):
        bounds = next(model.parameters()).new_tensor(bounds).T
    inputs = {
        "model": getattr(model, "models", [model])[0],
        "bounds": bounds,
        "maximize": posterior_transform is None or bool(posterior_transform.weights > 0),
        "X_pending": X_pending,
        "remaining": remaining,
        "best_f": best_f,
        "num_fantasies": num_fantasies,
        "reward": reward,
    }
    return {name: value for name, value in inputs.items() if value is not None}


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
