import json
import ssl
import stat
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from cryptography import x509

from malkin_core.errors import ConflictError, InputError, UnavailableError
from malkin_ops.admin_client import AdminClient
from malkin_owner import Client
from malkin_server import serving
from malkin_server.runtime import backups
from malkin_server.runtime.certificates import ensure_certificate
from malkin_server.runtime.home import ServerHome
from malkin_server.runtime.opening import open_database
from malkin_server.store.schema import metadata
from tests.support.consortium import threaded_consortium, wait_until
from tests.support.postgres import free_port


def test_the_migrations_make_the_schema(consortium):
    with consortium.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_newer_schema_is_refused(consortium):
    with consortium.database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ConflictError, match="newer malkin"):
        open_database(consortium.database.url.render_as_string(hide_password=False))


def test_an_unusable_database_is_named_without_its_password():
    with pytest.raises(InputError, match="postgresql"):
        open_database("mysql://localhost/malkin")
    with pytest.raises(UnavailableError, match="cannot open") as raised:
        open_database(f"postgresql://malkin:hunter2@127.0.0.1:{free_port()}/malkin")
    assert "hunter2" not in str(raised.value)


def test_a_restart_keeps_the_authority_the_tokens_and_the_samples(tmp_path):
    with threaded_consortium(tmp_path) as first:
        owner = first.join("acme")
        owner.upload(first.listings([0], range(2)))
        kept = [file.read_bytes() for file in (first.home.ca_key, first.home.admin_token)]
    with threaded_consortium(tmp_path) as second:
        assert [file.read_bytes() for file in (second.home.ca_key, second.home.admin_token)] == kept
        assert len(second.http(owner).get("/samples").json()) == 2
        # The port has changed, but the authority tells that this is the same server.
        with Client.join(second.invite("acme"), owner.home.path) as moved:
            assert all(sample.paths for sample in moved.samples())


def test_all_state_is_private(sqlite_consortium):
    owner = sqlite_consortium.join("acme")
    owner.upload(sqlite_consortium.listings([0], range(1)))
    for home in (sqlite_consortium.home.path, owner.home.path):
        paths = [home, *home.rglob("*")]
        assert len(paths) > 5
        assert [path for path in paths if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


def test_the_certificate_renews_itself_under_the_same_authority(tmp_path):
    home, now = ServerHome(tmp_path), datetime.now(UTC)

    def certificate(hosts, days):
        ensure_certificate(home, hosts, now + timedelta(days=days))
        found = x509.load_pem_x509_certificate(home.server_key.read_bytes())
        found.verify_directly_issued_by(
            x509.load_pem_x509_certificate(authority or home.ca_certificate.read_bytes())
        )
        return found

    authority = None
    first = certificate([], 0)
    authority = home.ca_certificate.read_bytes()
    assert certificate([], 50) == first
    renewed = certificate([], 70)
    assert renewed.not_valid_after_utc > first.not_valid_after_utc
    named = certificate(["Malkin.Example.org"], 70).extensions.get_extension_for_class(
        x509.SubjectAlternativeName
    )
    assert "malkin.example.org" in named.value.get_values_for_type(x509.DNSName)


def test_an_authority_without_its_key_is_never_replaced(tmp_path):
    home = ServerHome(tmp_path)
    ensure_certificate(home, [])
    authority = home.ca_certificate.read_bytes()
    home.ca_key.unlink()
    with pytest.raises(ConflictError, match="restore"):
        ensure_certificate(home, [])
    assert home.ca_certificate.read_bytes() == authority


def test_the_certificate_passes_strict_verification_and_plain_http_gets_nothing(sqlite_consortium):
    strict = ssl.create_default_context(cafile=sqlite_consortium.home.ca_certificate)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    url = f"{sqlite_consortium.url}/healthz"
    assert httpx.get(url, verify=strict, trust_env=False).json() == {"status": "ok"}
    with pytest.raises(httpx.TransportError):
        httpx.get(url.replace("https", "http"), trust_env=False)


@pytest.mark.parametrize("name", ["a?b", "a%20b", "a#b;c&d=e", "é [x] *'@:+"])
def test_odd_characters_in_a_path_keep_every_file_in_its_folder(tmp_path, name):
    folder = tmp_path / name
    folder.mkdir()
    with threaded_consortium(folder) as consortium:
        owner = consortium.join("acme")
        owner.upload(consortium.listings([0], range(2)))
        assert all(sample.paths for sample in owner.samples())
        backups.back_up(consortium.home, None, folder / "backup.zip")
    restored = ServerHome(folder / name)
    assert backups.restore(restored, None, folder / "backup.zip").samples == 2
    assert list(tmp_path.iterdir()) == [folder]
    files = consortium.home.database, restored.database, owner.home.ledger_file
    assert all(file.stat().st_size for file in files)


def test_a_path_that_no_url_can_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="UTF-8"):
        ServerHome(tmp_path / "caf\udce9").database_url()


def test_the_admin_reaches_whichever_server_of_a_home_still_runs(tmp_path):
    def named():
        return json.loads(home.contact.read_bytes())["url"]

    with ExitStack() as first_stack, ExitStack() as last_stack:
        first = first_stack.enter_context(threaded_consortium(tmp_path))
        home = first.home
        with threaded_consortium(tmp_path):
            pass
        assert named() == first.url

        last_stack.enter_context(threaded_consortium(tmp_path))
        first_stack.close()
        wait_until(lambda: named() != first.url)
        assert AdminClient(home).get("/admin/owners")


def test_a_second_server_with_another_database_is_refused(sqlite_consortium, tmp_path):
    other = tmp_path / "other.db"
    options = serving.ServeOptions(sqlite_consortium.home, "127.0.0.1", 0, f"sqlite:///{other}")
    with pytest.raises(ConflictError, match=r"already runs.*another database"):
        serving.Service(options)
    assert not other.exists()
    assert AdminClient(sqlite_consortium.home).get("/admin/owners")
