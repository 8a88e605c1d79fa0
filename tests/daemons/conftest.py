import contextlib

import pytest

from harness.certificates import CertificateAuthority
from harness.site import Site


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path, stack)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with ca-cert.pem, and a server's and a client's certificate and key for 127.0.0.1."""
    CertificateAuthority().write_host_files(folder := tmp_path_factory.mktemp("tls") / "ours")
    return folder


@pytest.fixture(scope="session")
def other_certificates(certificates):
    CertificateAuthority().write_host_files(folder := certificates.with_name("others"))
    return folder
