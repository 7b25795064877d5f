"""A config.json means what it means to transformers. `./tasks bench configs` tries many more."""

from tests.e2e.against_transformers import TOLERANCE, compare
from tests.e2e.random_configs import TYPES, random_cases


def test_loss_and_gradients_equal_those_of_transformers(tmp_path):
    errors = compare(tmp_path, random_cases(2))
    assert len(errors) >= 2 * len(TYPES) * 4 * 2
    assert not {key: error for key, error in errors.items() if not error < TOLERANCE}
