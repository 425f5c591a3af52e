import json
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from torchopt import InputError
from torchopt.cli.main import app

WEATHER = ",sunny,rainy\nsunny,0.9,0.1\nrainy,0.3,0.7\n"


@pytest.fixture
def run(tmp_path):
    def run(text, *options):
        file = tmp_path / "chain.csv"
        file.write_bytes(text.encode())
        arguments = ["markov", str(file), *map(str, options)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return run


def test_the_summary_names_the_states(run):
    lines = [" ".join(line.split()) for line in run(WEATHER).splitlines()]
    assert {"sunny 0.75", "rainy 0.25", "Spectral gap 0.4", "Reversible yes"} <= set(lines)
    assert "Doeblin l = 1, alpha = 0.4" in lines
    assert "Mixing time 3 steps to within 0.25, from the worst start" in lines


@pytest.mark.parametrize(
    "text",
    [
        WEATHER,
        "0.9,0.1\n0.3,0.7",
        "\ufeffde;a;b\r\na;0,9;0,1\r\nb;0,3;0,7\r\n",
        "a,b\n90%,10%\n3/10,7/10\n",
        ",rainy,sunny\nsunny,0.1,0.9\nrainy,0.7,0.3\n",
    ],
)
def test_json_is_the_same_however_the_file_is_written(run, text):
    facts = json.loads(run(text, "--json", "--epsilon", 0.01))
    assert facts["stationary"] == [pytest.approx([0.75, 0.25])]
    assert facts["doeblin"] == {"l": 1, "alpha": 0.4, "c": pytest.approx([0.75, 0.25])}
    assert facts["mixing_time"] == 9


@pytest.mark.parametrize(
    ("text", "cause", "laws"),
    [("0,1\n1,0", "periodic, with period 2", 1), ("1,0\n0,1", "has 2 closed classes", 2)],
)
def test_a_chain_that_never_mixes_says_why(run, tmp_path, text, cause, laws):
    printed = run(text, "--plot", tmp_path / "plot.svg")
    assert cause in printed
    assert cause in (tmp_path / "plot.svg").read_text()
    assert printed.count("Stationary law") == laws
    facts = json.loads(run(text, "--json"))
    assert (facts["doeblin"], facts["mixing_time"]) == (None, None)


def test_the_plot_has_the_bound_and_takes_names_as_text(run, tmp_path):
    run(WEATHER.replace("sunny", r"$\oops{$ <b>"), "--plot", tmp_path / "plot.svg")
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    assert "Doeblin's bound: l = 1, α = 0.4" in (tmp_path / "plot.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WEATHER.replace("0.7", "0.6"), r"chain.csv, line 3: row 2 sums to 0.9, not 1$"),
        ("0.9,0.3\n0.1,0.7", "line 1: row 1 sums to 1.2, not 1; the columns do"),
        ("1.5,-0.5\n0,1", r"line 1: column 2: row 1 holds -0.5"),
        ("0.5,0.5\n0.5,0.5\n1,0", "square"),
    ],
)
def test_a_bad_file_is_refused_by_line(run, text, message):
    with pytest.raises(InputError, match=message):
        run(text)
