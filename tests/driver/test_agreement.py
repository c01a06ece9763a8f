import numpy as np
import pytest

from netkiln.agreement import detection_distance, distance

UNUSED = [-1, 0, 0, 0, 0, 0]
CAT, DOG = [1, 0.9, 0.1, 0.1, 0.5, 0.5], [2, 0.6, 0.4, 0.4, 0.9, 0.8]


@pytest.mark.parametrize(
    ("actual", "expected", "wanted"),
    [
        ([1.0, -10.5], [[1.0, -10.0]], 0.05),
        ([1e-6], [0.0], 1e-4),
        ([-np.inf, 2.0], [-np.inf, 4.0], 0.5),
        ([np.nan, 1.0], [1.0, 1.0], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([1_000_000], [1_000_001], np.inf),
        (np.ones((2, 3)), np.ones((3, 2)), np.inf),
        (3.0, 3.0, 0),
    ],
)
def test_distance(actual, expected, wanted):
    assert distance(np.array(actual), np.array(expected)) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("theirs", "wanted"),
    [
        ([CAT, DOG], 0),
        ([[[[0, *DOG], [0, *CAT], [0] * 7]]], 0),  # OpenCV: an image column, by label, then rows of zeros
        ([[[[1, *DOG], [0, *CAT]]]], np.inf),
        ([CAT], np.inf),
        ([], np.inf),
        ([CAT, [3, *DOG[1:]]], np.inf),
        ([CAT, [2, 0.61, *DOG[2:]]], 0.01),
        ([CAT, [*DOG[:5], 0.82]], 0.02),
    ],
)
def test_detections_match_in_any_order_and_form(theirs, wanted):
    assert detection_distance(np.array([[CAT, DOG, UNUSED]]), np.array(theirs)) == pytest.approx(wanted)


def test_only_a_saturated_score_may_keep_a_neighbouring_box():
    def gap(score, shift):
        box = np.array([0.4, 0.2, 0.7, 0.5])
        return detection_distance(np.array([[[1, score, *box]]]), np.array([[1, score, *box + shift]]))

    assert [gap(1.0, 0.008), gap(0.9, 0.008), gap(1.0, 0.2)] == pytest.approx([0, 0.008, 0.2])


def test_padded_indices_match_unpadded_ones():
    ours = np.array([[0, 0, 3], [0, 1, 5], [-1, -1, -1]])
    assert [detection_distance(ours, ours[:2]), detection_distance(ours, ours[:1])] == [0, np.inf]
