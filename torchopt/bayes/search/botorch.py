"""The look-ahead criteria as BoTorch acquisition functions."""

from copy import deepcopy
from typing import Any

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.acquisition.input_constructors import acqf_input_constructor
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior
from botorch.sampling import MCSampler
from gpytorch.distributions import MultivariateNormal
from torch import Tensor

from torchopt.bayes.acquisitions import Criterion, Draws, Iteration
from torchopt.bayes.acquisitions.choice import apply_criterion
from torchopt.bayes.acquisitions.improvement import ExpectedImprovement
from torchopt.bayes.acquisitions.lookahead import Lookahead
from torchopt.bayes.models.adapters import observed_inputs, read_model
from torchopt.bayes.models.ascent import Score
from torchopt.bayes.models.fantasies import Fantasies, draw_fantasies
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.processes import UnsupportedModelError
from torchopt.bayes.search.domains import (
    Constraints,
    LinearConstraints,
    ModelDomain,
    NonlinearConstraints,
)
from torchopt.bayes.search.plans import PlanSearch
from torchopt.bayes.space.domain import Domain
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.seeds import derive_seed, generator, resolve_seed

_CHUNK = {"cpu": 1 << 21, "cuda": 1 << 24}  # elements of the largest tensor in the inner search
_FANTASIES, _SEARCH, _PROBES = range(3)  # the keys of the random streams


class _LookaheadAcquisition(AcquisitionFunction):
    """The base of both acquisitions. It looks ahead by `criterion`, with `remaining` runs left."""

    @torch.inference_mode(False)
    def __init__(
        self,
        model: Model,
        bounds: Tensor,
        criterion: Criterion,
        remaining: int,
        constraints: Constraints,
        best_f: float | Tensor | None,
        maximize: bool,
        seed: int | None,
        X_pending: Tensor | None,
        sampler: MCSampler | None,
    ) -> None:
        super().__init__(model)
        if not isinstance(sampler, MCSampler | None):
            raise InputError(f"sampler must be a BoTorch MCSampler, not a {type(sampler).__name__}")
        self.seed, self.bounds, self.sampler = resolve_seed(seed), bounds, sampler
        self._criterion, self._remaining = criterion, remaining
        self._sign = 1.0 if maximize else -1.0

        bounds = _checked_bounds(bounds, model)
        if (observed := observed_inputs(model, *bounds)) is None:
            if best_f is None:
                raise InputError(f"{type(model).__name__} keeps no train_inputs, so give best_f")
            observed = Domain(*bounds).sample(8, generator(self.seed, _PROBES))
        self._inputs = ModelDomain(model, bounds, observed, constraints)
        posterior = read_model(model, self._inputs.to_unit(observed), self._inputs.box, self._sign)
        self._batch = posterior.y.shape[:-1]
        self._improvement = ExpectedImprovement(posterior, self._incumbent(posterior, best_f))
        self.fantasies = self._draw_fantasies()
        self.set_X_pending(X_pending)

    def _incumbent(self, posterior: Posterior, best_f: float | Tensor | None) -> Tensor:
        """Return `best_f` on the posterior's scale, or else its best mean at an observed point."""
        if best_f is None:
            return posterior.fitted().amax(-1)
        best = torch.as_tensor(best_f, dtype=torch.float64, device=posterior.y.device).detach()
        if best.numel() not in (1, self._batch.numel()) or not best.isfinite().all():
            raise InputError(f"best_f must be one finite number for each model, not {best_f}")
        best = best.reshape(self._batch if best.numel() > 1 else ())
        return ((self._sign * best - posterior.shift) / posterior.scale).expand(self._batch)

    @torch.inference_mode(False)
    def set_X_pending(self, X_pending: Tensor | None = None) -> None:
        """Say which points are being evaluated. They are taken to give what is predicted.

        Args:
            X_pending: The points [m, d], or None.
        """
        super().set_X_pending(X_pending)
        posterior, incumbent = self._improvement.posterior, self._improvement.incumbent
        budget, domain = posterior.y.shape[-1] + self._remaining, self._inputs.domain
        if X_pending is not None and X_pending.numel():
            unit = self._inputs.to_unit(X_pending.detach()).expand(*self._batch, -1, -1)
            posterior = posterior.with_pending(unit)
            incumbent = incumbent.maximum(posterior.y[..., -unit.shape[-2] :].amax(-1))
        draws = Draws(self.seed, range(1), incumbent.device)
        iteration = Iteration(posterior.y.shape[-1] + 1, budget, draws)
        improvement = ExpectedImprovement(posterior, incumbent)
        lookahead = apply_criterion(self._criterion, improvement, domain, iteration)
        assert isinstance(lookahead, Lookahead)
        seed = derive_seed(self.seed, _SEARCH)
        self._search = PlanSearch(lookahead, domain, seed).with_fantasies(self.fantasies)

    def forward(self, X: Tensor) -> Tensor:
        """Evaluate the acquisition.

        Args:
            X: The points [b, 1, d]. The shape `b` broadcasts against the model's batch shape.

        Returns:
            Their values [b], in the outcome's units.
        """
        return self._evaluate(X, self._search)

    def follow_ups(self, X: Tensor) -> Tensor:
        """Find the second points that `forward` uses.

        Args:
            X: The first points [b, 1, d].

        Returns:
            The best next point [b, k, d] after each of the k `fantasies`.
        """
        flat = self._map_plans(lambda plan: plan[..., 1:, :].flatten(-2), X.detach(), self._search)
        return self._inputs.from_unit(flat.unflatten(-1, (-1, X.shape[-1]))).to(X.dtype)

    def standard_error(self, X: Tensor, shifts: int = 8) -> Tensor:
        """Estimate the error that the finite number of fantasies leaves in `forward`.

        Args:
            X: The points [b, 1, d].
            shifts: The number of independent sets of fantasies to compare.

        Returns:
            The standard deviation [b] of the value over those sets.
        """
        values = []
        for shift in range(whole_number("shifts", shifts, 2)):
            search = self._search.with_fantasies(self._draw_fantasies(shift))
            values.append(self._evaluate(X.detach(), search))
        return torch.stack(values).std(0)

    @torch.inference_mode(False)
    def optimize(self) -> tuple[Tensor, Tensor]:
        """Find the best point much sooner than `optimize_acqf`, by moving it with its follow-ups.

        Returns:
            The point [1, d] and its value, which can differ slightly from `forward`'s. A batched
            model gets a point for each member.
        """
        plan, log_value = self._search.best
        if not self._search.domain.allows(plan[..., :1, :]).all():
            raise InputError("no point was found that satisfies the constraints")
        point = self._inputs.from_unit(plan[..., :1, :]).to(self.bounds).clamp(*self.bounds)
        return point, (self._improvement.posterior.scale * log_value.exp()).to(point)

    def _draw_fantasies(self, *keys: int) -> Fantasies:
        """Return the fantasies, or with `keys` an independent set of the same kind."""
        like = self._improvement.incumbent
        if self.sampler is None:
            count = self._criterion.options["num_fantasies"]
            return draw_fantasies(count, generator(self.seed, _FANTASIES, *keys), like.device)
        sampler: Any = deepcopy(self.sampler)
        if keys:
            sampler.seed, sampler.base_samples = derive_seed(sampler.seed, *keys) % 2**31, None
        standard = MultivariateNormal(like.new_zeros(1), like.new_ones(1, 1))
        nodes = self._sign * sampler(GPyTorchPosterior(standard)).flatten()
        weights = getattr(sampler, "base_weights", torch.ones_like(nodes)).to(nodes)
        return Fantasies(nodes, weights / weights.sum())

    def _evaluate(self, X: Tensor, search: PlanSearch) -> Tensor:
        values = self._map_plans(
            lambda plan: search.lookahead.log_value(plan)[..., None], X, search
        )
        return (self._improvement.posterior.scale * values[..., 0].exp()).to(X.dtype)

    def _map_plans(self, function: Score, X: Tensor, search: PlanSearch) -> Tensor:
        """Find the best second points for each point of `X`, and apply `function` to those plans.

        It maps plans [..., 1 + k, d] to values [..., m], and is called on chunks that fit memory.
        """
        d = self.bounds.shape[1]
        if X.shape[-2:] != (1, d):
            raise InputError(
                f"expected points of shape [b, 1, {d}] (q=1), not {list(X.shape)}; "
                "for several points, pass sequential=True to optimize_acqf"
            )
        self._inputs.check_categories(unit := self._inputs.to_unit(X[..., 0, :]))
        # Dimensions that the model's batch does not span are gathered into one, in front.
        shape = torch.broadcast_shapes(X.shape[:-2], self._batch)
        padded = (1,) * (len(shape) - len(self._batch)) + self._batch
        shared = tuple(axis for axis, size in enumerate(padded) if size == 1)
        front = tuple(range(len(shared)))
        unit = unit.expand(*shape, d).movedim(shared, front)

        size = search.elements_per_point
        parts = unit.reshape(-1, *self._batch, d).split(_CHUNK[X.device.type] // size + 1)
        results = torch.cat([function(search.complete(outer)) for outer in parts])
        return results.view(*unit.shape[:-1], -1).movedim(front, shared)


class TwoStepExpectedImprovement(_LookaheadAcquisition):
    """The expected improvement of evaluating a point, and then the best next point.

    Args:
        model: Any BoTorch model with one output and a Gaussian posterior, batched or not. A
            multi-task model needs one target task. Build a new acquisition after a refit.
        bounds: The lows and highs [2, d] of the inputs, within which the second point is sought.
        best_f: The value from which improvement is measured. By default it is the best posterior
            mean at an observed point.
        num_fantasies: The number of imagined outcomes, at weighted and evenly spaced nodes.
        reward: "total" counts both steps. "fixed_incumbent" and "second_step" count only the
            second, from the old and from the new best value.
        maximize: Whether larger outcomes are better.
        seed: The seed of the nodes' shift and of the search.
        X_pending: Points [m, d] that are being evaluated. They are taken to give what is predicted.
        sampler: A BoTorch sampler, whose samples take the place of the nodes.
        inequality_constraints: Linear constraints in the form that `optimize_acqf` takes. The
            second points, and the point of `optimize`, keep to these and to the next two.
        equality_constraints: Linear equations, in the same form.
        nonlinear_inequality_constraints: Pairs of True and a function of one point [d], which must
            be at least 0.

    Example:
        >>> from botorch.models import SingleTaskGP
        >>> X = torch.tensor([[0.1], [0.4], [0.9]], dtype=torch.float64)
        >>> model = SingleTaskGP(X, (6 * X).sin())
        >>> bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64)
        >>> acquisition = to.bayes.TwoStepExpectedImprovement(model, bounds)
        >>> point, value = acquisition.optimize()
        >>> point.shape, bool(value > 0)
        (torch.Size([1, 1]), True)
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
        sampler: MCSampler | None = None,
        inequality_constraints: LinearConstraints | None = None,
        equality_constraints: LinearConstraints | None = None,
        nonlinear_inequality_constraints: NonlinearConstraints | None = None,
    ) -> None:
        criterion = Criterion("two_step_ei", reward=reward, num_fantasies=num_fantasies)
        constraints = inequality_constraints, equality_constraints, nonlinear_inequality_constraints
        options = best_f, maximize, seed, X_pending, sampler
        super().__init__(model, bounds, criterion, 2, constraints, *options)


class LookaheadExpectedImprovement(_LookaheadAcquisition):
    """Two-step EI in which the second step stands for all the evaluations that remain.

    With two evaluations left it is `TwoStepExpectedImprovement`, and with one it is EI.

    Args:
        model: Any BoTorch model with one output and a Gaussian posterior, batched or not. A
            multi-task model needs one target task. Build a new acquisition after a refit.
        bounds: The lows and highs [2, d] of the inputs, within which the second point is sought.
        remaining: The number of evaluations left, this one and the pending ones included.
        best_f: The value from which improvement is measured. By default it is the best posterior
            mean at an observed point.
        num_fantasies: The number of imagined outcomes, at weighted and evenly spaced nodes.
        maximize: Whether larger outcomes are better.
        seed: The seed of the nodes' shift and of the search.
        X_pending: Points [m, d] that are being evaluated. They are taken to give what is predicted.
        sampler: A BoTorch sampler, whose samples take the place of the nodes.
        inequality_constraints: Linear constraints in the form that `optimize_acqf` takes. The
            second points, and the point of `optimize`, keep to these and to the next two.
        equality_constraints: Linear equations, in the same form.
        nonlinear_inequality_constraints: Pairs of True and a function of one point [d], which must
            be at least 0.

    Example:
        >>> from botorch.models import SingleTaskGP
        >>> X = torch.tensor([[0.1], [0.4], [0.9]], dtype=torch.float64)
        >>> model = SingleTaskGP(X, (6 * X).sin())
        >>> bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64)
        >>> acquisition = to.bayes.LookaheadExpectedImprovement(model, bounds, remaining=10)
        >>> point, value = acquisition.optimize()
        >>> point.shape, bool(value > 0)
        (torch.Size([1, 1]), True)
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
        sampler: MCSampler | None = None,
        inequality_constraints: LinearConstraints | None = None,
        equality_constraints: LinearConstraints | None = None,
        nonlinear_inequality_constraints: NonlinearConstraints | None = None,
    ) -> None:
        criterion = Criterion("lookahead", num_fantasies=num_fantasies)
        constraints = inequality_constraints, equality_constraints, nonlinear_inequality_constraints
        remaining = whole_number("remaining", remaining, 1)
        options = best_f, maximize, seed, X_pending, sampler
        super().__init__(model, bounds, criterion, remaining, constraints, *options)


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
    sampler: MCSampler | None = None,
) -> dict[str, Any]:
    """Translate Ax's arguments: (low, high) pairs, and a transform whose weight is a direction."""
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
        "sampler": sampler,
    }
    return {name: value for name, value in inputs.items() if value is not None}


def _checked_bounds(bounds: Tensor, model: Model) -> Tensor:
    """Check the bounds, and return them in float64 on the model's device."""
    if not isinstance(model, Model):
        raise UnsupportedModelError(model, "it is not a BoTorch model")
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
