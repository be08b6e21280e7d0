import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from seshmagic.client.errors import Unreachable
from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from tests.support.scripted_server import in_turn, scripted_server


def write_self_signed(path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
        )
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path


def test_the_token_goes_only_to_a_trusted_certificate(user):
    certificate = write_self_signed(user.home / "hub.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)

    with scripted_server(in_turn((200, {"items": []})), tls) as server:
        login = Login(server.url, "token")
        with HubClient(login) as hub, pytest.raises(Unreachable, match="certificate"):
            hub.sources()
        assert server.requests == []

        user.export(SSL_CERT_FILE=certificate)
        with HubClient(login) as hub:
            assert hub.sources() == []
