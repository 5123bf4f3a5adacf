import pytest

from tests.support import served


@pytest.fixture
def provider(provider):
    provider.script = served.script
    return provider


@pytest.fixture
def http(provider, docs, database):
    with (
        served.mounted(provider, token=served.TOKEN, docs=docs, budget=1, max_budget=2) as url,
        served.client(url, authorization=f"Bearer {served.TOKEN}") as client,
    ):
        yield client
