from tests.e2e.conftest import pytest_runtest_setup, site  # noqa: F401
