import signal
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from torchopt.kernels.errors import KernelError

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of public benchmark instances, which is kept beside the checkout."""
    if not DATA.is_dir():
        pytest.skip(f"the benchmark instances are not at {DATA}")
    return DATA


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def threads():
    """`threads(count)` sets PyTorch's thread count until the test ends."""
    earlier = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(earlier)


@pytest.fixture(autouse=True)
def no_kernel_fails_unnoticed(request, monkeypatch):
    """A run that fell back to the CPU would pass most tests."""
    errors, marks = [], request.node.get_closest_marker
    if marks("gpu") and not marks("failing_kernel"):
        monkeypatch.setattr(KernelError, "__init__", lambda self, cause: errors.append(cause))
    yield
    assert not errors


class PromptFailures:
    """This plugin prints each traceback at once, since a card may be taken back before the end."""

    def __init__(self, config):
        self.config = config

    def pytest_runtest_logreport(self, report):
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        if report.failed and terminal:
            terminal.write_line(f"\nFAILED {report.nodeid}\n{report.longreprtext}")
            terminal.flush()


def pytest_addoption(parser):
    help = "run the tests marked gpu: on a card if there is one, and otherwise on a simulated one"
    parser.addoption("--gpu", action="store_true", help=help)


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    config.is_simulated = config.option.gpu and not torch.cuda.is_available()
    if config.option.gpu:
        config.option.markexpr = "gpu"
        config.pluginmanager.register(PromptFailures(config))
    if config.is_simulated:
        from tests import simulator

        simulator.install()


def pytest_collection_modifyitems(config, items):
    """Put first the tests that only a real card can run."""
    if config.option.gpu:
        items.sort(key=lambda item: not item.get_closest_marker("real_gpu"))


def pytest_runtest_setup(item):
    if item.config.is_simulated and (marker := item.get_closest_marker("real_gpu")):
        pytest.skip(f"not on the simulator: {marker.args[0]}")
    if not item.config.is_simulated and item.get_closest_marker("simulated_gpu"):
        pytest.skip("only on the simulator")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
