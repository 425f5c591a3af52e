import pytest

from torchopt import InputError
from torchopt.formats.tables import read_table
from torchopt.formats.tables.matrices import find_square, not_square


def read_matrix(path):
    table = read_table(path)
    if (square := find_square(table)) is None:
        raise not_square(table, "a square matrix")
    return square.numbers(), square.labels


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("0.5,0.5\n0.25,0.75", None),
        ("1/2 1/2\n1/4 3/4", None),
        ("sun,rain\n0.5,0.5\n0.25,0.75", ["sun", "rain"]),
        ("sun,0.5,0.5\nrain,0.25,0.75", ["sun", "rain"]),
        (",sun,rain\nsun,0.5,0.5\nrain,0.25,0.75", ["sun", "rain"]),
        ("from;Sun;Rain\nsun;0,5;0,5\nrain;0,25;0,75", ["sun", "rain"]),
        ("    sun rain\nsun 50% 50%\nrain 25% 75%", ["sun", "rain"]),
        (",rain,sun\nsun,0.5,0.5\nrain,0.75,0.25", ["sun", "rain"]),
        ("rain,sun,\n0.5,0.5,sun\n0.75,0.25,rain", ["sun", "rain"]),
        (",sun,rain,note\nsun,0.5,0.5,dry\nrain,0.25,0.75", ["sun", "rain"]),
        (",0,1\n0,0.5,0.5\n1,0.25,0.75", ["0", "1"]),
        ("Weather\nstate,7,9\n7,0.5,0.5\n9,0.25,0.75", ["7", "9"]),
    ],
)
def test_labels_are_found_above_or_beside_a_matrix(saved, text, labels):
    matrix, found = read_matrix(saved(text))
    assert (matrix.tolist(), found) == ([[0.5, 0.5], [0.25, 0.75]], labels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,0.5,0\n0,0.5,0.5", "expected a square matrix, found 2 rows of 3 numbers"),
        ("0,0.5,0.5\n1,0,0", "found 2 rows of 3 numbers"),
        ("0,1\n1,0\n1,0", "found 3 rows of 2 numbers"),
        (",a,b,c\na,1,0,0\nd,0,1,0\nc,0,0,1", "line 3: the row 'd' should match the column 'b'"),
        (",a,b,c\na,1,0,0\nb,0,1,0", "found 2 rows of 3 numbers"),
        ("1,0\n0,one", "line 2: column 2: expected a number, found 'one'"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_matrix(saved(text))
