"""Making and reading the webhooks' certificate.

Each certificate has an authority of its own, whose key signs it and is thrown away. So there is one kind of
rotation, and no stored key that could sign anything else.
"""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=365)
CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    chain_pem: bytes
    key_pem: bytes

    @classmethod
    def parse(cls, chain_pem: bytes, key_pem: bytes) -> "KeyPair":
        """Raises ValueError unless these are a certificate and its key."""
        certificate = x509.load_pem_x509_certificate(chain_pem)
        try:
            key = serialization.load_pem_private_key(key_pem, password=None)
        except (TypeError, UnsupportedAlgorithm) as error:
            raise ValueError(str(error)) from error
        if key.public_key() != certificate.public_key():
            raise ValueError("the key is not the certificate's")
        return cls(certificate, chain_pem, key_pem)

    def __repr__(self) -> str:
        return f"KeyPair(serial={self.certificate.serial_number:x})"

    @property
    def issued(self) -> datetime:
        return self.certificate.not_valid_before_utc + CLOCK_SKEW

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    def covers(self, hosts: Iterable[str]) -> bool:
        try:
            names = self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except x509.ExtensionNotFound:
            return False
        return all(_general_name(host) in list(names) for host in hosts)

    def signer(self, authorities: Iterable[x509.Certificate]) -> x509.Certificate | None:
        for authority in authorities:
            try:
                self.certificate.verify_directly_issued_by(authority)
            except (ValueError, TypeError, InvalidSignature):
                continue
            return authority
        return None


def issue(hosts: Iterable[str], now: datetime) -> tuple[KeyPair, x509.Certificate]:
    """A new certificate for these hosts, and the authority that vouches for it."""
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = _subject(f"tidegate-ca-{x509.random_serial_number():x}")

    def start(subject: x509.Name, holder: ec.EllipticCurvePrivateKey, ca: bool) -> x509.CertificateBuilder:
        usage = x509.KeyUsage(
            digital_signature=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=ca,
            crl_sign=False,
            encipher_only=False,
            decipher_only=False,
        )
        signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(issuer)
            .public_key(holder.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - CLOCK_SKEW)
            .not_valid_after(now + LIFETIME)
            .add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(holder.public_key()), critical=False)
            .add_extension(signed_by, critical=False)
        )

    authority = start(issuer, authority_key, ca=True).sign(authority_key, hashes.SHA256())
    certificate = (
        start(_subject("tidegate-webhooks"), key, ca=False)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, sorted(hosts))), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return KeyPair(certificate, write_bundle([certificate]), key_pem), authority


def read_bundle(pem: bytes) -> list[x509.Certificate]:
    """An empty or damaged bundle vouches for nothing."""
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def write_bundle(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
