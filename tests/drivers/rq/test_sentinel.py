"""Redis Sentinel: its URLs, and real failovers."""

import time
import traceback
from contextlib import ExitStack

import pytest
import redis
import trustme

from flask_queueing.dispatch.outbox import Outbox
from flask_queueing.drivers.rq.link import Link
from flask_queueing.errors import ConfigurationError, StoreUnreachable
from tests.support import Redis, Store, free_port, wait_for
from tests.support.servers import Sentinel
from tests.support.site import Say, Site
from tests.worker.lab import Lab

LOGIN = ("--requirepass", "for/master", "--masterauth", "for/master")


class Cluster(ExitStack):
    """A master, its replica, and a sentinel."""

    def __enter__(self):
        with ExitStack() as stack:
            self.master = stack.enter_context(Redis(*LOGIN, "--repl-diskless-sync-delay", 0))
            replica = Redis(*LOGIN, "--replicaof", "127.0.0.1", self.master.port)
            self.replica = stack.enter_context(replica)
            self.replica.process.wait_for_output("Finished with success")
            settings = (
                "requirepass for-sentinel",
                "sentinel auth-pass jobs for/master",
                "sentinel down-after-milliseconds jobs 1500",
                "sentinel failover-timeout jobs 3000",
            )
            self.sentinel = stack.enter_context(Sentinel(self.master.port, *settings))
            wait_for(self._sentinel_knows_the_replica)
            self.enter_context(stack.pop_all())
        # The first sentinel in the URL is down.
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{self.sentinel.port}"
        self.url = f"redis+sentinel://:for%2Fmaster@{hosts}/jobs/3?sentinel_password=for-sentinel"
        return self

    def tell(self, server, *command):
        password = "for-sentinel" if server is self.sentinel else "for/master"
        with redis.Redis("127.0.0.1", server.port, password=password, protocol=2) as client:
            return client.execute_command(*command)

    def wait_until_replicated(self):
        """Redis replicates after it answers, and a failover loses what it has not passed on."""
        offset = self.tell(self.master, "INFO")["master_repl_offset"]
        wait_for(lambda: self.tell(self.replica, "INFO")["master_repl_offset"] >= offset)

    def _sentinel_knows_the_replica(self):
        replicas = self.tell(self.sentinel, "SENTINEL", "REPLICAS", "jobs")
        return replicas and b"ok" in replicas[0]


@pytest.fixture
def cluster():
    with Cluster() as cluster:
        yield cluster


def test_workers_carry_on_through_a_failover_and_no_committed_job_is_lost(cluster, tmp_path):
    with Lab(Store("redis", f"sqlite:///{tmp_path}/app.sqlite", cluster.url), tmp_path) as lab:
        outbox, placed = Outbox(lab.runtime.connections.get("redis")), []

        def order(count):
            for _ in range(count):
                response = lab.app.test_client().post("/orders/ordered")
                assert response.status_code == 200
                placed.append(lab.watch(response.text))

        worker = lab.work("--processes", 2)
        order(60)
        cluster.wait_until_replicated()
        cluster.master.kill()
        order(10)
        assert outbox.waiting(1)
        wait_for(lambda: order(1) or time.sleep(0.05) or placed[65].rows)
        order(20)

        wait_for(lambda: not outbox.waiting(1))
        lab.wait_until_idle()
        assert worker.running and "for/master" not in worker.output
        assert [job.rows for job in placed] == [["written"]] * len(placed)


def test_no_connection_to_a_former_master_is_used_again(cluster, tmp_path, request):
    settings = {"QUEUE_CONNECTION": "redis", "QUEUE_REDIS_URL": cluster.url}
    site = Site(settings, db=None, instance_path=str(tmp_path))
    request.addfinalizer(site.close)
    link = site.driver.link

    def port_in_use():
        with link.client() as client:
            return client.info("server")["tcp_port"]

    def open_several_connections():
        link._idle += [(pid, link._connection()) for pid, _ in link._idle[:1] * 3]

    with site.app.app_context():
        Say().dispatch()
        open_several_connections()
        assert port_in_use() == cluster.master.port
        assert "db3" in cluster.tell(cluster.master, "INFO")
        cluster.wait_until_replicated()

        # The old master is alive, and takes writes until the sentinel gets round to telling it.
        cluster.tell(cluster.sentinel, "SENTINEL", "FAILOVER", "jobs")
        wait_for(lambda: port_in_use() == cluster.replica.port)
        assert cluster.tell(cluster.master, "INFO")["role"] == "master"
        Say().dispatch()
        assert site.counts() == {"queued": 2}

        # A master is demoted before the sentinel knows. The caller learns that nothing was stored.
        open_several_connections()
        cluster.tell(cluster.replica, "REPLICAOF", "127.0.0.1", free_port())
        with pytest.raises(StoreUnreachable):
            Say().dispatch()
        assert link._idle == []

        # While no sentinel answers, the master that is known stays in use.
        cluster.tell(cluster.replica, "REPLICAOF", "NO", "ONE")
        Say().dispatch()
        cluster.sentinel.kill()
        link._master._ask_at = 0
        Say().dispatch()


@pytest.fixture(scope="module")
def tls_url(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(ca := folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(pem := folder / "server.pem")
    tls = {"cert-file": pem, "key-file": pem, "ca-cert-file": ca, "auth-clients": "no"}
    ports = free_port(), free_port()
    options = [word for name, value in tls.items() for word in (f"--tls-{name}", value)]
    settings = [f"tls-{name} {value}" for name, value in tls.items()]
    settings += [f"tls-port {ports[1]}", "tls-replication yes", "requirepass hunter2"]
    with (
        Redis(*options, "--tls-port", ports[0], "--requirepass", "hunter3"),
        Sentinel(ports[0], *settings, "sentinel auth-pass jobs hunter3") as sentinel,
    ):
        yield (
            f"rediss+sentinel://:hunter3@127.0.0.1:{ports[1]}/jobs"
            f"?sentinel_password=hunter2&ssl_ca_certs={ca}&decode_responses=true",
            {f":{ports[1]}/": f":{sentinel.port}/"},
        )


def ping(url):
    link = Link(url)
    try:
        with link.client() as client:
            return client.echo("there")
    finally:
        link.redis.close()


def test_tls_reaches_the_master_and_the_sentinels_or_only_the_master(tls_url):
    url, plain_ports = tls_url
    ((tls_port, plain_port),) = plain_ports.items()
    assert ping(url) == ping(f"{url.replace(tls_port, plain_port)}&sentinel_ssl=false") == b"there"


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("=hunter2", "=hunter4", "sentinel_password"),
        ("sentinel_password=hunter2&", "", "sentinel_password"),
        (":hunter3", ":hunter4", "password"),
        ("/jobs", "/other", "no sentinel names a live master 'other'"),
        ("ssl_ca_certs", "client_name", "certificate is not trusted"),
    ],
)
def test_a_refusal_names_its_cause_and_no_password(tls_url, right, wrong, cause):
    with pytest.raises(Exception, match=cause) as caught:
        ping(tls_url[0].replace(right, wrong))
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "rest",
    [
        ":hunter2@one,two",
        ":hunter2@one:port/jobs",
        ":hun/ter2@one/jobs",
        ":hunter2@one/jobs/first",
        ":hunter2@one/jobs?sentinel_ssl=maybe",
        "one/jobs?sentinel_passwrd=hunter2",
    ],
)
def test_a_wrong_url_is_refused_without_its_password(rest):
    with pytest.raises(ConfigurationError, match="QUEUE_REDIS_URL is wrong") as caught:
        Link(f"redis+sentinel://{rest}")
    assert "ter2" not in str(caught.value)


def test_a_url_may_leave_out_ports_and_name_ipv6_hosts():
    link = Link("redis+sentinel://user:p@ss@[::1]:5000,localhost/jobs")
    pool = link.redis.connection_pool
    sentinels = [each.get_connection_kwargs() for each in pool.sentinel_manager.sentinels]
    assert [(each["host"], each["port"]) for each in sentinels] == [
        ("::1", 5000),
        ("localhost", 26379),
    ]
    assert pool.connection_kwargs["password"] == "p@ss"
    assert link.address == "redis+sentinel://[::1]:5000,localhost/jobs"
