import pytest

from tests.dashboard.helpers import mount


@pytest.fixture
def user(site):
    return mount(site)
