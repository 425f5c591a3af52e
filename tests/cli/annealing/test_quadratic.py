import pytest

import torchopt as to


def test_the_maxcut_command_finds_the_best_cut(solve):
    found = solve("maxcut square.txt")
    assert found["value"] == 4
    assert found["solution"] in ([0, 1, 0, 1], [1, 0, 1, 0])


def test_the_qubo_command_minimises_or_maximises(solve):
    least, most = solve("qubo q.sparse"), solve("qubo q.sparse --maximize")
    assert (least["value"], least["solution"][:2]) == (-7, [1, 1])
    assert (most["value"], most["solution"]) == (0, [0, 0, 0])


def test_the_qap_command_finds_the_best_assignment(solve, folder):
    found = solve("qap rooms.dat --out best.sln")
    assert (found["value"], found["solution"]) == (14, [2, 1, 0])
    assert (folder / "best.sln").read_text() == "3 14\n3 2 1\n"


@pytest.mark.parametrize("line", ["maxcut square.txt", "qubo q.sparse", "qap rooms.dat"])
def test_a_saved_solution_is_a_start(solve, line):
    first = solve(f"{line} --out best.csv")
    assert solve(f"{line} --initial best.csv", steps=0)["value"] == first["value"]


def test_a_quadratic_command_prints_its_summary_and_plots_its_run(command, folder):
    text = command("maxcut square.txt --steps 100 --plot run.svg").stdout
    assert f"{to.MaxCut.quantity} 4" in " ".join(text.split())
    assert to.MaxCut.quantity in (folder / "run.svg").read_text("utf-8")
