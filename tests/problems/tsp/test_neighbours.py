import numpy as np
import pytest
from scipy.spatial.distance import cdist

from torchopt.problems.tsp.geometry.kdtree import build_tree, near_points
from torchopt.problems.tsp.geometry.neighbours import merge_lists, near_in_matrix


@pytest.mark.parametrize("dimensions", [2, 3, 20])
def test_the_tree_agrees_with_brute_force(dimensions):
    tree = build_tree(np.random.default_rng(0).normal(size=(700, dimensions)) ** 3)
    nearest, spread = near_points(tree, 8)
    gaps = cdist(tree.points, tree.points) + np.diag(np.full(700, np.inf))
    assert (nearest == gaps.argsort(axis=1)[:, :8]).all()
    dx, dy = (tree.points[None, :, axis] - tree.points[:, None, axis] for axis in (0, 1))
    for quadrant, (east, north) in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
        inside = np.where((east * dx > 0) & (north * dy > 0), gaps, np.inf)
        expected = np.where(inside.min(axis=1) < np.inf, inside.argmin(axis=1), -1)
        assert (spread[:, quadrant] == expected).all()


def test_a_matrix_of_two_clusters_has_candidates_between_them():
    points = np.random.default_rng(0).random((60, 2)) + np.repeat([[0], [100]], 30, axis=0)
    nearest, spread = near_in_matrix(cdist(points, points), 8)
    assert (nearest[:30] < 30).all()
    assert (merge_lists(spread, nearest)[:30] >= 30).any()


def test_merged_lists_drop_repeats_and_blanks():
    merged = merge_lists(np.array([[3, -1, 5]]), np.array([[5, 4, 3, -1, -1]]))
    assert merged.tolist() == [[3, 5, 4, 3, 5, 4, 3, 5]]
