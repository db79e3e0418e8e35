"""Serving to the local network, where WebXR needs HTTPS: this computer's addresses, and a self-signed certificate."""

import ipaddress
import socket
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stereosplat.errors import InputError
from stereosplat.io.outputs import atomic_write

ALL_INTERFACES = "0.0.0.0"


def list_interface_addresses(lan_address: str) -> list[str]:
    """Return the IPv4 addresses at which a server bound to `lan_address` is reached."""
    entries = [entry for interface in psutil.net_if_addrs().values() for entry in interface]
    available = [entry.address for entry in entries if entry.family == socket.AF_INET]
    if lan_address == ALL_INTERFACES:
        matching = [address for address in available if not address.startswith("127.")]
    else:
        matching = [address for address in available if address == lan_address]
    if not matching:
        raise InputError(
            f"--lan {lan_address} matches no network interface. This computer's addresses are {', '.join(available)}. "
            "Connect to a network, and give one of its addresses or none."
        )
    return matching


def create_ssl_context(certificate_path: Path, hosts: list[str]) -> ssl.SSLContext:
    """Return a server's TLS configuration for the IP addresses `hosts`, with a certificate kept in a PEM file."""
    _ensure_certificate(certificate_path, hosts)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate_path)
    return context


def _ensure_certificate(path: Path, hosts: list[str]) -> None:
    """Write a self-signed certificate and its key to `path`, unless the one there covers `hosts` for another day.

    Reusing it keeps the browser's security exception valid across restarts.
    """
    now = datetime.now(UTC)
    alternative_names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host)) for host in hosts])
    if path.exists():
        existing = x509.load_pem_x509_certificate(path.read_bytes())
        is_expiring = existing.not_valid_after_utc < now + timedelta(days=1)
        if existing.extensions[0].value == alternative_names and not is_expiring:
            return
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string("CN=stereosplat")
    builder = x509.CertificateBuilder(
        issuer_name=subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=365),
    )
    certificate = builder.add_extension(alternative_names, critical=False).sign(key, hashes.SHA256())
    encoding = serialization.Encoding.PEM
    key_bytes = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with atomic_write(path) as temporary_path:
        temporary_path.touch(0o600)
        temporary_path.write_bytes(certificate.public_bytes(encoding) + key_bytes)
