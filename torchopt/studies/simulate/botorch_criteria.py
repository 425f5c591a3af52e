"""BoTorch's acquisition classes as criteria: each replicate builds and maximises one of its own."""

import inspect
from typing import Any

import torch
from botorch.acquisition.acquisition import OneShotAcquisitionFunction
from botorch.acquisition.analytic import AnalyticAcquisitionFunction
from botorch.acquisition.input_constructors import ACQF_INPUT_CONSTRUCTOR_REGISTRY
from botorch.models.model import Model
from botorch.optim import optimize_acqf, optimize_acqf_discrete
from botorch.utils.datasets import SupervisedDataset
from torch import Tensor
from torch.quasirandom import SobolEngine

from torchopt.bayes.acquisitions import Criterion
from torchopt.runtime.errors import InputError

RESTARTS, RAW_SAMPLES = 10, 512  # of `optimize_acqf`, as in BoTorch's tutorials
REFERENCE_POINTS = 512  # stand for the box, for a class that integrates or samples over it


def best_point(criterion: Criterion, model: Model, x: Tensor, pending: Tensor) -> Tensor:
    """Return the point [d] of the unit cube that maximises the criterion's acquisition function.

    `x` [n, d] are the observed points, and `pending` [p, d] those that must count as taken.
    """
    sobol = SobolEngine(x.shape[-1], scramble=True).draw(REFERENCE_POINTS).to(x)
    with torch.enable_grad():
        acquisition = _build(criterion, model, x, pending, sobol)
        cube = torch.stack([torch.zeros_like(x[0]), torch.ones_like(x[0])])
        return optimize_acqf(acquisition, cube, 1, RESTARTS, RAW_SAMPLES)[0][0].detach()


def best_of(criterion: Criterion, model: Model, x: Tensor, pending: Tensor, points: Tensor) -> int:
    """Return the index of the best of `points` [m, d], as `best_point` does for the cube."""
    if issubclass(criterion.function, OneShotAcquisitionFunction):  # type: ignore[arg-type]
        best = best_point(criterion, model, x, pending)  # it cannot score a point by itself
    else:
        with torch.enable_grad():
            acquisition = _build(criterion, model, x, pending, points)
        best = optimize_acqf_discrete(acquisition, 1, points)[0][0]
    return int((points - best).norm(dim=-1).argmin())


def _build(criterion: Criterion, model: Model, x: Tensor, pending: Tensor, domain: Tensor) -> Any:
    """Construct the criterion's acquisition function for one replicate.

    Its arguments come from the user's options, then from what a study knows, and last from
    BoTorch's input constructors.
    """
    kind: Any = criterion.function
    parameters = inspect.signature(kind).parameters
    posterior: Any = model.posterior(x)
    means = posterior.mean.detach().reshape(-1, len(x)).mean(0)  # over any ensemble
    known = {"model": model, "best_f": means.max(), "X_baseline": x, "X_observed": x}
    known |= {"candidate_set": domain, "mc_points": domain}
    arguments = {name: known[name] for name in known if name in parameters} | criterion.options
    needed = {name for name, each in parameters.items() if each.default is each.empty}
    if missing := needed - arguments.keys():
        defaults = _botorchs_inputs(kind, model, x, means)
        arguments |= {name: defaults[name] for name in missing & defaults.keys()}
    try:
        inspect.signature(kind).bind(**arguments)
    except TypeError as error:
        raise InputError(
            f"cannot build {criterion.label} ({error}); give its own arguments as options, as in "
            f"Criterion({criterion.name}, name=value)"
        ) from None
    acquisition = kind(**arguments)
    if len(pending) and not isinstance(acquisition, AnalyticAcquisitionFunction):
        acquisition.set_X_pending(pending)
    return acquisition


def _botorchs_inputs(kind: type, model: Model, x: Tensor, y: Tensor) -> dict[str, Any]:
    """Return the arguments that BoTorch itself makes for the class or its nearest base, if any."""
    for base in inspect.getmro(kind):
        if constructor := ACQF_INPUT_CONSTRUCTOR_REGISTRY.get(base):
            names = [f"x{axis}" for axis in range(x.shape[-1])]
            data = SupervisedDataset(x, y[:, None], feature_names=names, outcome_names=["y"])
            return constructor(model=model, training_data=data, bounds=[(0.0, 1.0)] * len(names))
    return {}
