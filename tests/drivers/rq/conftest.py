import pytest

from tests.support import Redis


@pytest.fixture(scope="package")
def own_server():
    """A Redis whose settings and counters these tests may use as they like."""
    with Redis() as server:
        yield server


@pytest.fixture
def site(make_site, own_server):
    """Its `redis` is a client with every right, and the server's settings are put back."""
    with own_server.database() as url:
        site = make_site("redis", QUEUE_REDIS_URL=url)
        site.url, site.redis = url, site.driver.link.redis
        yield site
        site.redis.execute_command("REPLICAOF", "NO", "ONE")
        for name, value in DEFAULTS.items():
            site.redis.config_set(name, value)


DEFAULTS = {
    "maxmemory": 0,
    "min-replicas-to-write": 0,
    "proto-max-bulk-len": "512mb",
    "client-query-buffer-limit": "1gb",
    "save": "",
}
