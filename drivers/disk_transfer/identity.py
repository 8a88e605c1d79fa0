"""A host's self-signed certificate. Clients verify it by its fingerprint."""

import datetime
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from wharfinger.drivers.disk_transfer.connections import server_context
from wharfinger.drivers.durable_files import atomic_write

# RFC 5280's date for a certificate that does not expire.
NEVER = datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=datetime.UTC)


def load(path: Path) -> tuple[ssl.SSLContext, str]:
    """A server's context and its fingerprint. The file is made if it is missing."""
    if not path.exists():
        with atomic_write(path) as draft:
            draft.write_bytes(_generate())
    return server_context(path), x509.load_pem_x509_certificate(path.read_bytes()).fingerprint(hashes.SHA256()).hex()


def _generate() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "wharfinger-compute")])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), datetime.datetime.now(datetime.UTC), NEVER
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem) + private
