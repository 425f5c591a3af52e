"""Imports point one way, and never in a circle: see docs/architecture.md."""

import ast
from pathlib import Path

import networkx as nx

import torchopt

PACKAGE = Path(torchopt.__file__).parent
LAYERS = [
    "cli",
    "plots",
    "optuna",
    "sheets",
    "studies",
    "bayes",
    "dimod",
    "variables",
    "markov",
    "problems",
    "annealing",
    "compiler",
    "formats",
    "kernels",
    "runtime",
]
HALVES = [{"optuna", "sheets", "studies", "bayes"}, {"dimod", "markov", "problems", "annealing"}]
BAYES_LAYERS = ["space", "models", "acquisitions", "search", "optimizer"]
MODULES = sorted(
    path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE or path.stem in LAYERS
)


def imports(path):
    """Yield each module imported, and whether that happens inside a function."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    lazy = {node for function in functions for node in ast.walk(function)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in lazy) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ((f"{node.module}.{alias.name}", node in lazy) for alias in node.names)


def test_imports_point_down_and_the_halves_stay_apart():
    wrong = []
    for path in MODULES:
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        other_half = next((half for half in HALVES if layer not in half), set())
        apart = other_half if layer in HALVES[0] | HALVES[1] else set()
        forbidden = set(LAYERS[: LAYERS.index(layer)]) | apart
        for name, is_lazy in imports(path):
            package, target = [*name.split("."), ""][:2]
            reaches_a_plot = target == "plots" and is_lazy  # as `result.plot()` does
            if package == "torchopt" and target in forbidden and not reaches_a_plot:
                wrong.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert len(MODULES) > 100
    assert not wrong


def test_one_module_imports_the_cuda_compiler():
    users = {path for path in MODULES for name, _ in imports(path) if "numba_cuda" in name}
    assert users == {PACKAGE / "kernels" / "cuda_compiler.py"}


def module_graph():
    """Return which module imports which, counting imports for types and inside functions.

    Only a result's lazy import of its plot is left out.
    """
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in MODULES
    }
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = nx.DiGraph()
    for module, path in paths.items():
        for name, is_lazy in imports(path):
            target = name if name in paths else name.rpartition(".")[0]
            if target in paths and not (is_lazy and target.startswith("torchopt.plots")):
                graph.add_edge(module, target)
    return graph


def test_no_modules_import_each_other_in_a_circle():
    graph = module_graph()
    assert graph.number_of_edges() > 500
    assert [part for part in nx.strongly_connected_components(graph) if len(part) > 1] == []


def test_each_layer_of_bayes_imports_only_those_before_it():
    def layer(module):
        name = module.removeprefix("torchopt.bayes.").partition(".")[0]
        return BAYES_LAYERS.index(name) if name in BAYES_LAYERS else None

    edges = [(a, b) for a, b in module_graph().edges if None not in (layer(a), layer(b))]
    assert {layer(a) for a, _ in edges} == set(range(len(BAYES_LAYERS)))
    assert [(a, b) for a, b in edges if layer(a) < layer(b)] == []
