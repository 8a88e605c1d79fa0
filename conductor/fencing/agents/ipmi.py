"""The fence agent `ipmi`: IPMI 2.0 over the network, through ipmitool."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from wharfinger.common.fence_agent import Deadline, FenceAgent, read_settings
from wharfinger.conductor.fencing.agents import subprocesses

PORT = 623
LONGEST_PASSWORD = 20
READINGS = {"Chassis Power is off": True, "Chassis Power is on": False}


class _Settings(msgspec.Struct):
    address: Annotated[
        str, msgspec.Meta(pattern=r"^[A-Za-z0-9:][A-Za-z0-9:._%-]*$", description="a host name or an IP address")
    ]
    username: str
    password: str
    port: Annotated[int, msgspec.Meta(ge=1, le=65535, description="a port number")] = PORT
    privilege: Literal["administrator", "operator"] = "administrator"
    # The suites that authenticate and encrypt with AES. By default ipmitool asks the device.
    cipher_suite: Annotated[Literal[3, 8, 12, 17] | None, msgspec.Meta(description="one of 3, 8, 12, 17")] = None


class IpmiAgent(FenceAgent):
    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = read_settings(settings, _Settings)
        if len(self._settings.password.encode()) > LONGEST_PASSWORD:
            raise ValueError(f"IPMI allows at most {LONGEST_PASSWORD} bytes for `password`.")

    @property
    def identity(self) -> str:
        address, port = self._settings.address.lower(), self._settings.port
        return address if port == PORT else f"{address} port {port}"

    def is_off(self, deadline: Deadline) -> bool:
        return READINGS[self._power("status", deadline)]

    def power_off(self, deadline: Deadline) -> None:
        self._power("off", deadline)

    def _power(self, action: str, deadline: Deadline) -> str:
        device = self._settings
        command = ["ipmitool", "-I", "lanplus", "-H", device.address, "-p", str(device.port), "-U", device.username]
        # The fence has its own retries. -E takes the password from the environment, which other users cannot read.
        command += ["-L", device.privilege.upper(), "-N", "2", "-R", "2", "-E"]
        command += ["-C", str(device.cipher_suite)] if device.cipher_suite else []
        command += ["chassis", "power", action]
        done = subprocesses.run(command, deadline, environment={"IPMI_PASSWORD": device.password})
        if done.returncode or (action == "status" and done.stdout.strip() not in READINGS):
            raise subprocesses.failure("ipmitool", done)
        return done.stdout.strip()
