# mypy: ignore-errors
"""Temporary: a search for a problem that does not describe its own yet."""

from typing import Any

from torchopt.annealing.search import Search
from torchopt.annealing.steppers.fused.stepper import fused_search
from torchopt.runtime.errors import InputError


class OldDoors:
    def own_engine(self, engine: Any, device: Any, **options: Any) -> Any:
        return None

    def tempering_engine(self, device: Any, **options: Any) -> Any:
        return None

    @property
    def has_rules(self) -> bool:
        return hasattr(self, "fused_model")

    def fused_sweep(self) -> int:
        return 1

    def default_schedule(self) -> Any:
        return None

    def default_strategy(self, model: Any, chains: Any) -> Any:
        return None

    def search_by_old_doors(self, request: Any) -> Search:
        from torchopt.annealing.engines.tensor import open_tensor_engine

        device, budget, chains = request.device, request.budget, request.chains
        sizing = {"may_use_cpu": False, "budget": budget}
        options = sizing | {"exact": request.exact, "compile": request.compile}
        stepper = None
        if request.exact and request.strategy == "tempering" and request.engine != "tensor":
            stepper = self.tempering_engine(device, chains=chains, **sizing)
        stepper = stepper or self.own_engine(request.engine, device, chains=chains, **options)
        if not stepper and request.engine == "fused" and not self.has_rules:
            raise InputError(f"{type(self).__name__} has no move rules for the fused engine")
        if not stepper and (request.engine == "tensor" or not self.has_rules):
            stepper = open_tensor_engine(self, device, **options)
        if not stepper:
            model = self.fused_model(device, request.exact)
            if request.one_temperature and hasattr(model, "engine"):
                stepper = model.engine(device, budget, chains)
            stepper = stepper or fused_search(model, request).stepper
        model = stepper.model
        if hasattr(stepper, "default_chains"):
            count = chains or stepper.default_chains(budget)
        else:
            count = fused_search(model, request, stepper=stepper).chains
        own = self.default_strategy(model, chains)
        name = own.name if own else "recombination"
        crossover = None
        if "recombination" in (name, request.strategy):
            crossover = getattr(model, "crossover", None)
        return Search(
            stepper,
            count,
            model.sweep,
            getattr(model, "ample_sweeps", 1000) * model.sweep,
            (model.hot, model.cold) if hasattr(model, "hot") else None,
            (stepper.name == "fused" and self.default_schedule()) or Search(0, 0, 0, 0).schedule,
            crossover,
            name if crossover else "independent",
        )
