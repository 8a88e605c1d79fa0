"""Parsing public keys and certificates, and generating key pairs for the microversions that allow it."""

import base64
import datetime
import hashlib
import re
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

RSA_BITS = 2048
CERTIFICATE_LIFE = datetime.timedelta(days=3650)
# Windows finds the account of a client certificate by this name in it.
USER_PRINCIPAL_NAME = x509.ObjectIdentifier("1.3.6.1.4.1.311.20.2.3")
UTF8_STRING_TAG = 0x0C
# What may come before a key in authorized_keys, such as from="192.0.2.1",no-pty.
OPTIONS = re.compile(r'^(?!ssh-|ecdsa-|sk-)(?:[^\s"]|"(?:[^"\\]|\\.)*")+\s+')


class BadKey(Exception):
    """The message never quotes the key, which may be a private one."""


class Pair(NamedTuple):
    public: str
    private: str


def normalize(text: str) -> str:
    """Remove the byte order mark, carriage returns, whitespace and comment lines, which some guests cannot parse."""
    lines = (line.strip() for line in text.removeprefix("\ufeff").splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def fingerprint(key_type: str, text: str) -> str:
    """The fingerprint of the key. If an SSH keypair has several lines, each must be a key and the first is used."""
    if "PRIVATE KEY-----" in text:
        raise BadKey("this is a private key. Give the public one, which is usually in a file ending in .pub.")
    if not (text := normalize(text)):
        raise BadKey("the public key is empty.")
    if key_type != "ssh":
        return _x509_digest(text).hex(":")
    first, *others = text.split("\n")
    for line in others:
        _ssh_digest(OPTIONS.sub("", line))
    return _ssh_digest(first).hex(":")


def generate(key_type: str, user_id: str) -> Pair:
    key = rsa.generate_private_key(65537, RSA_BITS)
    if key_type == "ssh":
        public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    else:
        public = _certificate(key, user_id).public_bytes(serialization.Encoding.PEM)
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    return Pair(public.decode(), private.decode())


def encrypt(public_key: str, secret: str) -> str | None:
    """In the form that clients decrypt. None unless the first key is an SSH RSA key that is long enough."""
    try:
        key = serialization.load_ssh_public_key(public_key.partition("\n")[0].encode())
        if isinstance(key, rsa.RSAPublicKey):
            return base64.b64encode(key.encrypt(secret.encode(), padding.PKCS1v15())).decode()
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        pass
    return None


def _ssh_digest(line: str) -> bytes:
    try:
        serialization.load_ssh_public_key(line.encode())
        return hashlib.md5(base64.b64decode(line.split()[1], validate=True), usedforsecurity=False).digest()
    except (ValueError, IndexError, UnsupportedAlgorithm, NotImplementedError):
        raise BadKey("each line must be an OpenSSH public key, such as `ssh-ed25519 AAAA... comment`.") from None


def _x509_digest(text: str) -> bytes:
    try:
        return x509.load_pem_x509_certificate(text.encode()).fingerprint(hashes.SHA1())
    except (ValueError, x509.InvalidVersion):
        raise BadKey("it must be an X.509 certificate in PEM form.") from None


def _certificate(key: rsa.RSAPrivateKey, user_id: str) -> x509.Certificate:
    user = user_id.encode()[:64].decode(errors="ignore")
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, user)])
    principal = f"{user}@localhost".encode()
    account = x509.OtherName(USER_PRINCIPAL_NAME, bytes([UTF8_STRING_TAG, len(principal)]) + principal)
    now = datetime.datetime.now(datetime.UTC)
    return (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now)
        .not_valid_after(now + CERTIFICATE_LIFE)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName([account]), critical=False)
        .sign(key, hashes.SHA256())
    )
