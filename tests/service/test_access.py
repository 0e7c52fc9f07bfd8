"""Who may do what."""

import datetime
import ipaddress
import socket
import ssl
import stat
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.service import toy
from tff_air import service
from tff_air.service import access, guards

# Each route, and the roles that may use it.
ROUTES = {
    "GET /discovery": {"device"},
    "PUT /processes/1/membership": {"device"},
    "DELETE /processes/1/membership": {"device"},
    "POST /processes/1/check-in": {"device"},
    "PUT /processes/1/reports/0": {"device"},
    "GET /processes/1/model": {"device", "operator"},
    "POST /processes": {"operator"},
    "POST /processes/1/stop": {"operator"},
    "POST /processes/1/resume": {"operator"},
    "GET /devices": {"operator"},
    "POST /devices": {"operator"},
    "POST /revocations": {"operator"},
    "POST /links": {"operator"},
    "GET /overview": {"operator", "viewer"},
    "GET /processes/1/rounds": {"operator", "viewer"},
    "GET /processes/1/rules": {"operator", "viewer"},
    "GET /processes/1/replay": {"operator", "viewer"},
    "POST /sessions": {"operator", "link"},
    "DELETE /sessions": {"viewer"},
}


def link_of(server):
    return server.dashboard_link().partition("#")[2]


def sign_in(server, token):
    return toy.send(server, "POST", "/api/v1/sessions", token)


def test_every_route_admits_just_its_roles(server):
    tokens = {
        "operator": service.read_secret(server.operator_token_file),
        "device": toy.token_of(server, "car"),
        "viewer": sign_in(server, link_of(server))[1]["token"],
        "link": link_of(server),
    }
    for route, roles in ROUTES.items():
        method, path = route.split()
        for wrong in None, "operator-guess", tokens["operator"][:-1], "é":
            status, _, headers = toy.send(server, method, f"/api/v1{path}", wrong)
            assert (status, headers["www-authenticate"]) == (401, "Bearer"), route
        for role, token in tokens.items():
            status, _, _ = toy.send(server, method, f"/api/v1{path}", token)
            assert (status in (401, 403)) == (role not in roles), (route, role)


def test_a_token_in_the_query_does_not_count(server):
    token = service.read_secret(server.operator_token_file)
    assert toy.send(server, "GET", f"/api/v1/overview?token={token}&access_token={token}")[0] == 401


def test_a_device_cannot_act_as_another(server):
    process = toy.Process(server, 4, participants=3)
    ticket, selected = process.open()
    [other] = {0, 1, 2, 3} - set(selected)
    with pytest.raises(service.Refusal) as refused:
        process.report(ticket, [other])
    assert (refused.value.code, refused.value.status) == ("not_selected", 403)
    with pytest.raises(service.Refusal, match="A field must be one of"):
        process.devices[other].call("POST", "/processes/1/check-in", {"name": f"d{selected[0]}"})
    process.devices[other].call("DELETE", f"/processes/1/membership?name=d{selected[0]}")
    assert [device.process(1)["joined"] for device in process.devices] == [
        number != other for number in range(4)
    ]


def test_a_revoked_device_is_out_with_its_open_report(server):
    process = toy.Process(server, 4)
    ticket, _ = process.open()
    process.report(ticket, [3])
    process.operator.revoke("d3")
    with pytest.raises(service.Refusal, match="revoked"):
        process.devices[3].discover()
    process.report(ticket, [0, 1, 2])
    process.record(1)
    assert process.sums == [[0b0111, 3]]
    assert process.operator.devices() == ["d0", "d1", "d2"]


def test_a_name_is_enrolled_once(server):
    operator = server.operator()
    name = "Zoë'); DROP TABLE tokens; --"
    assert service.Device(server.url, operator.enrol(name)).discover()["device"] == name
    with pytest.raises(service.Refusal, match="enrolled already"):
        operator.enrol(name)
    for bad in "", " ", "a\nb", "\ud800", "x" * 101, 7:
        with pytest.raises(service.Refusal, match="printable"):
            operator.enrol(bad)
    with pytest.raises(ValueError, match="can be a file's"):
        server.enrol(["../outside"])


def test_a_link_works_once_and_links_and_sessions_expire(server, monkeypatch):
    link = link_of(server)
    viewer = sign_in(server, link)[1]["token"]
    assert sign_in(server, link)[0] == 401
    unused, now = link_of(server), time.time()
    monkeypatch.setattr(access.time, "time", lambda: now + 3601)
    assert sign_in(server, unused)[0] == 401
    assert toy.send(server, "GET", "/api/v1/overview", viewer)[0] == 200
    monkeypatch.setattr(access.time, "time", lambda: now + 24 * 3601)
    assert toy.send(server, "GET", "/api/v1/overview", viewer)[0] == 401


def test_sign_out_revokes_only_that_session_also_after_a_restart(serve):
    def get_statuses(server):
        return [toy.send(server, "GET", "/api/v1/overview", token)[0] for token in tokens]

    server = serve()
    tokens = [sign_in(server, link_of(server))[1]["token"] for _ in range(2)]
    assert toy.send(server, "DELETE", "/api/v1/sessions", tokens[0])[0] == 200
    assert toy.send(server, "DELETE", "/api/v1/sessions", tokens[0])[0] == 401
    assert get_statuses(server) == [401, 200]
    server.close()
    assert get_statuses(serve()) == [401, 200]


def test_a_new_operator_token_ends_the_old_one_and_its_sessions(serve):
    first = serve()
    old, device = service.read_secret(first.operator_token_file), toy.token_of(first, "car")
    viewer = sign_in(first, old)[1]["token"]
    first.close()
    second = serve(new_operator_token=True)
    assert [toy.send(second, "GET", "/api/v1/overview", t)[0] for t in (old, viewer)] == [401, 401]
    assert second.operator().devices() == [service.Device(second.url, device).discover()["device"]]


def test_files_are_the_owners_and_the_database_has_no_token(server, caplog):
    caplog.set_level("DEBUG")
    operator = server.operator()
    tokens = [service.read_secret(server.operator_token_file), operator.enrol("a"), link_of(server)]
    tokens.append(toy.token_of(server, "b"))
    paths = [server.folder, *server.folder.rglob("*")]
    assert {"service.db", "service.db-wal", "operator.token", "b.token"} <= {p.name for p in paths}
    assert not [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]
    stored = b"".join(path.read_bytes() for path in server.folder.glob("service.*"))
    for token in tokens:
        assert token.encode() not in stored
        assert token not in caplog.text + repr(operator)


def test_a_token_file_that_others_can_read_is_refused(server):
    server.operator_token_file.chmod(0o644)
    with pytest.raises(ValueError, match="chmod 600"):
        server.operator()


def test_it_listens_on_loopback_and_anything_else_needs_encryption():
    with service.Address().listen() as listener:
        assert listener.getsockname()[0] == "127.0.0.1"
    # Neither of these opens a socket.
    with pytest.raises(ValueError, match="unencrypted"):
        service.Address("0.0.0.0")
    with pytest.raises(ValueError, match="unencrypted"):
        service.Device("http://edge.invalid", "device-token")


@pytest.mark.parametrize("url", ["localhost:80", "ftp://localhost", "http://a:b@localhost", ""])
def test_a_client_refuses_an_odd_url(url):
    with pytest.raises(ValueError, match="must be like"):
        service.Device(url, "device-token")


def test_only_known_host_names_are_answered(serve):
    server = serve(service.Address(allowed_hosts=["Edge.invalid"]))
    own = server.operator()
    good = "localhost", "LOCALHOST:1", "127.0.0.1:8765", "[::1]:80", "edge.invalid:443"
    bad = "rebound.invalid", "localhost.invalid", "127.0.0.1.invalid", "a@localhost", "", "[::1"
    # Only the header names these hosts. The connection is to the server's loopback port.
    assert {toy.send(own, "GET", "/", Host=host)[0] for host in good} == {200}
    assert {toy.send(own, "GET", "/", Host=host)[0] for host in bad} == {421}


def test_every_answer_has_the_policy_and_none_invites_other_origins(server):
    for path in "/", "/app.js", "/api/v1/overview", "/docs", "/openapi.json", "/..%2fapi.py":
        status, _, headers = toy.send(server, "GET", path, Origin="http://other.invalid")
        assert status == {"/": 200, "/app.js": 200, "/api/v1/overview": 401}.get(path, 404)
        assert headers["content-security-policy"] == guards.CONTENT_SECURITY_POLICY
        assert "access-control-allow-origin" not in headers
    assert "unsafe" not in guards.CONTENT_SECURITY_POLICY


def test_tls(serve, tmp_path):

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(loopback, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "both.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    server = serve(service.Address(tls_certificate=str(path)))
    assert server.url.startswith("https://127.0.0.1:")
    assert server.operator().devices() == []
    with pytest.raises(ValueError, match="not trusted"):
        service.Device(server.url, "device-token").discover()
    server.close()
    path.write_text("nonsense")
    with pytest.raises(ssl.SSLError):
        serve(service.Address(tls_certificate=str(path)))
    assert serve().operator().devices() == []


def test_a_port_in_use_is_an_error_that_frees_the_database(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        serve(service.Address(port=taken.getsockname()[1]))
    assert serve().operator().devices() == []
