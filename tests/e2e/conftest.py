import shutil

import pytest

from tests.e2e.site import Site
from tests.e2e.support import gpu_count


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu_count() == 0:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    yield made
    made.close()


@pytest.fixture
def served(site):
    """With a lasting agent that allows the site's folder."""
    site.coordinator()
    site.agent("lab", "--allow-scripts", site.folder)
    return site


@pytest.fixture
def scratch(tmp_path):
    """For large files: pytest keeps the folders of earlier runs."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def data(tmp_path):
    from tests.e2e.data_support import Data  # It needs NumPy, which the acceptance does not.

    return Data(tmp_path)
