import subprocess

import pytest

from tests.support import Redis, Store, free_port
from tests.worker import jobs
from tests.worker.lab import Lab

PASSWORD, QUOTED = "p@ss/word", "p%40ss%2Fword"


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    folder, tls_port = tmp_path_factory.mktemp("tls"), free_port()
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    with Redis(
        *("--requirepass", PASSWORD, "--unixsocket", "socket"),
        *("--tls-port", tls_port, "--tls-auth-clients", "no"),
        *("--tls-cert-file", certificate, "--tls-key-file", key),
    ) as server:
        yield {
            "tls": f"rediss://:{QUOTED}@127.0.0.1:{tls_port}/1?ssl_ca_certs={certificate}",
            "socket": f"unix://{server.folder}/socket?db=2&password={QUOTED}",
            "untrusted": f"rediss://:{QUOTED}@127.0.0.1:{tls_port}",
            "wrong password": f"redis://:wrong-{QUOTED}@127.0.0.1:{server.port}",
        }


def lab_at(url, folder):
    return Lab(Store("redis", f"sqlite:///{folder}/app.sqlite", url), folder)


@pytest.mark.parametrize("kind", ["tls", "socket"])
def test_jobs_run_over_a_url_whose_password_is_never_shown(urls, tmp_path, kind):
    with lab_at(urls[kind], tmp_path) as lab:
        job = lab.dispatch(jobs.Writer())
        worker = lab.cli.run("work", "--once")
        assert job.rows == ["written"]
        assert PASSWORD not in worker.output and QUOTED not in worker.output


@pytest.mark.parametrize(
    ("kind", "cause"), [("untrusted", "certificate verify failed"), ("wrong password", "password")]
)
def test_a_refused_connection_names_its_cause(urls, tmp_path, kind, cause):
    with lab_at(urls[kind], tmp_path) as lab:
        result = lab.command("status")
    assert result.exit_code == 1
    assert cause in result.output and QUOTED not in result.output
