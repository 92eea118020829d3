"""The cluster's own certificate authority. Every member holds its key, and so renews its own certificate."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from msgspec import Struct

AUTHORITY_FILE = "ca.pem"
CERTIFICATE_FILE = "node.pem"
KEY_FILE = "node.key"

_AUTHORITY_DAYS = 30 * 365 + 8
# A member whose clock is behind must accept a certificate that was made just now.
_BACKDATED = timedelta(hours=1)
_MAX_COMMON_NAME_BYTES = 64


class Pair(Struct, frozen=True):
    """Both in PEM."""

    certificate: str
    key: str

    def __repr__(self) -> str:
        return "Pair(...)"


def new_authority() -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    draft = _draft("Hermes Gateway cluster authority", key, _AUTHORITY_DAYS, signs=True)
    return _pair(draft.issuer_name(_name("Hermes Gateway cluster authority")).sign(key, hashes.SHA256()), key)


def issue(authority: Pair, name: str, address: str, days: int = 90) -> Pair:
    """A new key and its certificate, good for both ends of a connection. `address` is an IP address or a host name."""
    signer = serialization.load_pem_private_key(authority.key.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    host: x509.GeneralName
    try:
        host = x509.IPAddress(ipaddress.ip_address(address))
    except ValueError:
        host = x509.DNSName(address.encode("idna").decode())
    key = ec.generate_private_key(ec.SECP256R1())
    uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    draft = (
        _draft(name, key, days, signs=False)
        .issuer_name(_read(authority.certificate).subject)
        .add_extension(x509.SubjectAlternativeName([host]), critical=False)
        .add_extension(uses, critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    return _pair(draft.sign(signer, hashes.SHA256()), key)


def fingerprint(certificate: str) -> str:
    return _read(certificate).fingerprint(hashes.SHA256()).hex()


def expires_in(certificate: str) -> float:
    """Seconds; negative once it has expired."""
    return (_read(certificate).not_valid_after_utc - datetime.now(UTC)).total_seconds()


def client_context(folder: Path) -> ssl.SSLContext:
    return _mutual(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), folder)


def server_context(folder: Path) -> ssl.SSLContext:
    return _mutual(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), folder)


def load(context: ssl.SSLContext, folder: Path) -> None:
    """New connections show the folder's present certificate. Open ones go on."""
    context.load_cert_chain(folder / CERTIFICATE_FILE, folder / KEY_FILE)


def _mutual(context: ssl.SSLContext, folder: Path) -> ssl.SSLContext:
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    # Only the address in a certificate counts, never the member's name.
    context.hostname_checks_common_name = False
    context.load_verify_locations(folder / AUTHORITY_FILE)
    load(context, folder)
    return context


def _draft(name: str, key: ec.EllipticCurvePrivateKey, days: int, *, signs: bool) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs,
        crl_sign=signs,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATED)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=signs, path_length=0 if signs else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(name: str) -> x509.Name:
    short = name.encode()[:_MAX_COMMON_NAME_BYTES].decode(errors="ignore")
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, short)])


def _read(certificate: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(certificate.encode())


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Pair:
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Pair(certificate.public_bytes(pem).decode(), secret.decode())
