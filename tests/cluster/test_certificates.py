import contextlib
import hashlib
import ssl

import pytest

from hermes_gw.cluster import certificates
from tests.cluster.engines import HOST, enrol

DAY = 86400
AUTHORITY = certificates.new_authority()


def handshake(client_context, server_context, host=HOST):
    """The certificate that the server showed."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(down, up, server_hostname=host)
    server = server_context.wrap_bio(up, down, server_side=True)
    for side in (client, server, client):
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    server.do_handshake()
    assert client.version() == "TLSv1.3"
    return hashlib.sha256(client.getpeercert(binary_form=True)).hexdigest()


@pytest.mark.parametrize("address", [HOST, "::1", "Box-1.example"])
def test_members_trust_each_other_at_their_address_only(tmp_path, address):
    folder = enrol(tmp_path, AUTHORITY, "名" * 40, address)
    contexts = certificates.client_context(folder), certificates.server_context(folder)
    assert handshake(*contexts, address) == certificates.fingerprint((folder / "node.pem").read_text())
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(*contexts, "other.example")


def test_neither_side_accepts_another_clusters_member(tmp_path):
    member, stranger = enrol(tmp_path / "a", AUTHORITY), enrol(tmp_path / "b", certificates.new_authority())
    (stranger / "ca.pem").write_text(AUTHORITY.certificate)
    for client, server in [(member, stranger), (stranger, member)]:
        with pytest.raises(ssl.SSLCertVerificationError):
            handshake(certificates.client_context(client), certificates.server_context(server))
    with pytest.raises(ssl.SSLError, match="DID_NOT_RETURN_A_CERTIFICATE"):
        handshake(ssl.create_default_context(cadata=AUTHORITY.certificate), certificates.server_context(member))


def test_a_context_takes_up_a_renewed_certificate(tmp_path):
    enrol(tmp_path, AUTHORITY)
    client, server = certificates.client_context(tmp_path), certificates.server_context(tmp_path)
    old = handshake(client, server)
    enrol(tmp_path, AUTHORITY)
    for context in (client, server):
        certificates.load(context, tmp_path)
    assert old != handshake(client, server) == certificates.fingerprint((tmp_path / "node.pem").read_text())


def test_lifetimes():
    pair = certificates.issue(AUTHORITY, "a", HOST)
    assert certificates.expires_in(pair.certificate) == pytest.approx(90 * DAY, abs=60)
    assert certificates.expires_in(AUTHORITY.certificate) > 30 * 365 * DAY
    assert "PRIVATE" not in repr(pair)
