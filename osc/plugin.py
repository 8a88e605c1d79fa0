"""The plugin entry point. python-openstackclient loads it for every command, so it imports very little."""

from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wharfinger.osc.client import Client

API_NAME = "wharfinger"
API_VERSION_OPTION = "os_wharfinger_api_version"
DEFAULT_API_VERSION = "1"


def make_client(manager: Any) -> "Client":
    from wharfinger.osc.client import Client

    return Client(manager.sdk_connection.compute)


def build_option_parser(parser: ArgumentParser) -> ArgumentParser:
    return parser
