import contextlib
import sys

import pytest
import requests
import yaml

from harness import Client, Cloud
from harness.machine import spawn
from wharfinger.standalone.layout import ADDRESS, BUILT_IN_SERVICES, HTTP_PORTS
from wharfinger.standalone.services import seed


class Services(Cloud):
    """A cloud of nothing but the built-in services, which may be filled and killed without troubling other tests."""

    def __init__(self, folder, **options):
        super().__init__(folder)
        self.options = options
        self.data = self.dir / "services"
        self.volumes = self.dir / "volumes"
        self.urls = {name: f"http://{ADDRESS}:{self.port + offset}" for name, offset in HTTP_PORTS.items()}
        self.auth_url = self.urls["identity"] + "/v3"

    @property
    def command(self):
        return [sys.executable, "-m", "wharfinger.standalone.services", "--config-file", self.dir / "services.conf"]

    def launch(self, arguments=None):
        catalog = {name: self.urls[name] for name in ("placement", "image", "network")}
        catalog |= {
            "identity": self.auth_url,
            "compute": self.urls["api"],
            "block-storage": self.urls["volume"] + "/v3",
        }
        self.seeded = seed.seed(self.data, catalog, seed.PLACEHOLDER)
        ports = {f"{name}_port": self.port + HTTP_PORTS[name] for name in BUILT_IN_SERVICES}
        (self.dir / "services.conf").write_text(
            section("services", path=self.data, volumes_path=self.volumes, **ports, **self.options)
            + section("keystone_authtoken", **self.service_login, www_authenticate_uri=self.auth_url)
        )
        clouds = {"wharfinger": self._entry(self.seeded.admin), "wharfinger-demo": self._entry(self.seeded.demo)}
        (self.dir / "clouds.yaml").write_text(yaml.safe_dump({"clouds": clouds}))
        self.process = spawn(self.command, self._output)
        return self.process

    def is_ready(self):
        with contextlib.suppress(requests.ConnectionError):
            return Client(self.urls["volume"]).get("/").ok
        return False

    @property
    def service_login(self):
        return self.seeded.service.auth_options(self.auth_url)

    def _entry(self, account):
        auth = account.auth_options(self.auth_url)
        return {"auth_type": auth.pop("auth_type"), "auth": auth}


def section(name, **options):
    return f"[{name}]\n" + "".join(f"{option} = {value}\n" for option, value in options.items())


@pytest.fixture(scope="package")
def services(tmp_path_factory, starts_processes):
    with Services(tmp_path_factory.mktemp("services") / "cloud", max_image_size=8 << 20) as running:
        yield running
        assert "Traceback" not in running.output()
        assert running.seeded.service.password not in running.output()
        assert running.admin.token not in running.output()


@pytest.fixture
def start_services(tmp_path, starts_processes):
    """Services of the test's own, with these options in `[services]`."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Services(tmp_path / "cloud", **options))


@pytest.fixture
def alice(services):
    """A member of a new project."""
    return services.new_user()


@pytest.fixture
def bob(services):
    """A member of another."""
    return services.new_user()
