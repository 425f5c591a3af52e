import numpy as np
import pytest
import torch

from torchopt.bayes.acquisitions.draws import Draws
from torchopt.runtime.devices import CPU
from torchopt.studies import Paths
from torchopt.studies.objectives.process import Process

TEXTBOOK = {
    "matern12": lambda r: np.exp(-r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "rbf": lambda r: np.exp(-(r**2) / 2),
}


def draw(paths, replicates, device=CPU):
    process = Process(paths.kernel, paths.describe()["lengthscale"], paths.locations(), device)
    return process.paths(Draws(0, replicates, device).normal(paths.points)).cpu().numpy()


@pytest.mark.parametrize(
    "paths",
    [
        Paths("matern12", 1, 12, 0.3),
        Paths("matern32", 2, 16, [0.3, 1.0]),
        Paths("matern52", 6, 20, 0.8),
        Paths("rbf", 1, 24, 0.5),
    ],
    ids=lambda paths: paths.kernel,
)
def test_paths_have_the_kernels_covariance(paths, device):
    count = 20_000
    sample = draw(paths, range(count), torch.device(device))
    scaled = paths.locations().numpy() / np.array(paths.lengthscale)
    distances = np.linalg.norm(scaled[:, None] - scaled, axis=-1)

    def worst_score(kernel):
        expected = TEXTBOOK[kernel](distances)
        error = np.sqrt((1 + expected**2) / count)
        return np.abs((sample.T @ sample / count - expected) / error).max()

    assert worst_score(paths.kernel) < 4.5
    assert all(
        worst_score(other) > 4.5
        for other in TEXTBOOK.keys() - {paths.kernel, "matern32", "matern52"}
    )
    assert np.abs(sample.mean(0)).max() < 4.5 / count**0.5


@pytest.mark.parametrize("lengthscale", [1e-9, 0.05, 1e9])
def test_a_path_is_the_same_to_the_bit_in_any_batch_and_on_any_device(lengthscale, device):
    paths = Paths("rbf", 1, 301, lengthscale)
    together = draw(paths, range(40), torch.device(device))
    assert np.isfinite(together).all()
    assert (draw(paths, range(17, 18)) == together[17]).all()


def test_points_fill_a_grid_if_they_can_and_are_a_sobol_set_otherwise():
    grid, sobol = Paths(dimensions=2, points=9), Paths(dimensions=3, points=32)
    assert grid.locations().tolist() == [[x, y] for x in (0, 0.5, 1) for y in (0, 0.5, 1)]
    assert sobol.design == "sobol"
    for coordinate in sobol.locations().T:
        assert sorted((coordinate * 32).long().tolist()) == list(range(32))
