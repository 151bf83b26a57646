import numpy as np

from examples import feature_map, influence, tune_levels


def test_tuning_the_level_lowers_the_held_out_loss():
    losses = tune_levels.main()
    assert losses[-1] < losses[0] - 0.05


def test_the_feature_map_learns_the_curve():
    before, after = feature_map.main()
    assert before < 0.7 and after > 0.9


def test_the_derivative_is_close_to_leaving_a_subject_out():
    derivative, left_out = influence.main()
    assert np.linalg.norm(derivative - left_out) < 0.2 * np.linalg.norm(left_out)
