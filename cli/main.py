"""The `wharfinger` command. Each subcommand imports what it needs only when it runs."""

import argparse
import importlib.metadata
import signal
import sys
import traceback
import uuid
from collections.abc import Callable, Sequence
from typing import NoReturn

from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.service import programs
from wharfinger.standalone import layout

EXIT_USAGE = 2
MAX_HOSTS = 500
MAX_CELLS = 50
MAX_REPLICAS = 16


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(EXIT_USAGE, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def main() -> NoReturn:
    status = _run(_parser().parse_args())
    from wharfinger.common.service.signals import exit_now

    exit_now(status)


def _run(arguments: argparse.Namespace) -> int:
    try:
        arguments.run(arguments)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (SetupError, Unreachable) as error:
        return _print_error(str(error))
    except OSError as error:
        return _print_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except Exception:  # noqa: BLE001 - oslo.log's hook would tell only the log file, and the user nothing
        traceback.print_exc()
        return 1
    return 0


def _print_error(message: str) -> int:
    print(f"wharfinger: {message}", file=sys.stderr)
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="wharfinger", description="Run and manage Wharfinger, a compute control plane for OpenStack.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {importlib.metadata.version('wharfinger')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_up(_command(commands, "up", "run a whole cloud on this machine, until Ctrl-C"))

    check = _command_with_config(
        commands, "check", "test a daemon's configuration and the services that it names", _check
    )
    check.add_argument("daemon", choices=programs.MODULES)
    check.epilog = "Run it as the daemon's user. The status is 1 if anything failed."

    database = _command(commands, "db", "manage databases").add_subparsers(required=True, metavar="COMMAND")
    _command_with_config(
        database, "sync", "create or upgrade the API or cell database that the config file names", _db_sync
    )
    grants = _command(database, "grants", "print the SQL that gives each daemon its privileges in the API database")
    grants.add_argument("--database", default="api", type=_sql_name, metavar="NAME", help="(default: %(default)s)")
    grants.add_argument("--account-prefix", type=_sql_name, metavar="TEXT", help="prefix of each account's name")
    grants.set_defaults(run=_db_grants)

    cell = _command(commands, "cell", "manage cells").add_subparsers(required=True, metavar="COMMAND")
    _add_cell_and_bus(_command_with_config(cell, "add", "register a cell and its message bus", _cell_add))
    _add_cell_and_bus(
        _command_with_config(cell, "update", "change the address or the login of a cell's bus", _cell_update)
    )
    _command_with_config(cell, "list", "show each cell with its health, hosts and bus", _cell_list)
    peer = _command_with_config(cell, "peer", "declare that the hosts of cells can reach each other", _cell_peer)
    peer.add_argument("names", nargs="+", metavar="NAME")
    peer.add_argument("--group", required=True, help="the cells join this peer group, and leave any other")
    unpeer = _command_with_config(cell, "unpeer", "take cells out of their peer group", _cell_unpeer)
    unpeer.add_argument("names", nargs="+", metavar="NAME")
    remove = _command_with_config(
        cell, "remove", "remove a cell that has no server or claim, and its hosts", _cell_remove
    )
    remove.add_argument("name", metavar="NAME")
    _add_host(_command(commands, "host", "enrol compute hosts").add_subparsers(required=True, metavar="COMMAND"))
    return parser


def _add_host(commands: "argparse._SubParsersAction[_Parser]") -> None:
    enrol = _command_with_config(commands, "enrol", "issue a host's credentials, and say where it belongs", _host_enrol)
    enrol.epilog = "For a host that is enrolled already, what is not given stays as it is."
    add = enrol.add_argument
    add("name", metavar="NAME", help="the host's [DEFAULT] host option")
    add("--cell", metavar="CELL", help="the only cell that it may join")
    add("--output", metavar="FILE", help="write new credentials to this new file, or to standard output for -")
    add("--aggregate", action="append", dest="aggregates", metavar="NAME", help="an aggregate for it; may be repeated")
    add("--no-aggregate", action="store_const", const=[], dest="aggregates", help="let it join in no aggregate")
    add("--peer-group", metavar="GROUP", help="hosts of one group and cell may take over each other's nodes")
    add("--no-peer-group", action="store_const", const="", dest="peer_group", help="take it out of its peer group")
    add(
        "--id",
        dest="host_id",
        type=_uuid,
        metavar="UUID",
        help="the ID with which it has run, if the cloud has lost it",
    )
    revoke = _command_with_config(commands, "revoke", "revoke a host's credentials", _host_revoke)
    revoke.add_argument("name", metavar="NAME")
    revoke.add_argument("--forget", action="store_true", help="also delete the rest of its enrolment")
    for command in (enrol, revoke):
        command.add_argument(
            "--rabbitmqctl",
            default="rabbitmqctl",
            metavar="COMMAND",
            help="how to manage the cell's broker, such as 'ssh rabbit1 sudo rabbitmqctl' (default: %(default)s)",
        )
    accept = _command_with_config(
        commands, "accept", "show and accept a host's new address, node, storage or connector", _host_accept
    )
    accept.add_argument("name", metavar="NAME")
    accept.add_argument("--confirm", metavar="CODE", help="do not ask: accept the values that were shown with CODE")
    _command_with_config(commands, "list", "show each host with the state of its credentials", _host_list)


def _command(commands: "argparse._SubParsersAction[_Parser]", name: str, summary: str) -> _Parser:
    return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")


def _command_with_config(
    commands: "argparse._SubParsersAction[_Parser]", name: str, summary: str, run: Callable[[argparse.Namespace], None]
) -> _Parser:
    parser = _command(commands, name, summary)
    parser.add_argument(
        "--config-file",
        action="append",
        dest="config",
        type="--config-file={}".format,
        metavar="FILE",
        help="a daemon's config file; may be repeated (default: those in /etc/wharfinger)",
    )
    parser.add_argument(
        "--config-dir",
        action="append",
        dest="config",
        type="--config-dir={}".format,
        metavar="DIR",
        help="read DIR/*.conf",
    )
    parser.set_defaults(run=run)
    return parser


def _add_cell_and_bus(parser: _Parser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument(
        "--transport-url",
        metavar="URL",
        help="rabbit://USER:PASSWORD@HOST:PORT/VHOST. Without this option the URL is read from standard input, "
        "which keeps its password out of the process list",
    )
    parser.add_argument("--no-check", action="store_false", dest="check", help="store the URL without trying it")


def _add_up(parser: _Parser) -> None:
    parser.set_defaults(run=_up)
    parser.epilog = "A second run on DIR reuses its data and needs no flags. Put options in DIR/local.conf."
    add = parser.add_argument
    add("--dir", default="wharfinger-cloud", type=_folder, help="the cloud's folder (default: %(default)s)")
    add(
        "--port",
        type=_number(1, 65536 - layout.FIXED_PORTS),
        metavar="P",
        help=f"use ports P to P+{layout.FIXED_PORTS - 1} of {layout.ADDRESS} (default: {layout.DEFAULT_PORT})",
    )
    add("--hosts", type=_number(1, MAX_HOSTS), metavar="N", help=f"compute hosts (default: {layout.DEFAULT_HOSTS})")
    add(
        "--cells", type=_number(1, MAX_CELLS), metavar="N", help="cells; hosts are spread evenly over them (default: 1)"
    )
    add("--driver", metavar="NAME", help="libvirt, ironic or fake (default: libvirt where it is installed)")
    add("--ironic-url", metavar="URL", help="with --driver ironic, the endpoint of an ironic")
    add("--shared-storage", action="store_true", default=None, help="keep all hosts' disks in one folder")
    add("--distributed", action="store_true", default=None, help="separate daemons, on private MariaDB and RabbitMQ")
    add(
        "--replicas",
        type=_number(1, MAX_REPLICAS),
        metavar="N",
        help="with --distributed, N of each daemon but compute",
    )


def _number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if text.isdecimal() and len(text) <= len(str(most)) and least <= int(text) <= most:
            return int(text)
        raise argparse.ArgumentTypeError(f"expected a number from {least} to {most}")

    return parse


def _folder(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("expected the path of a folder")
    return text


def _uuid(text: str) -> str:
    try:
        return str(uuid.UUID(text))
    except ValueError:
        raise argparse.ArgumentTypeError("expected a UUID") from None


def _sql_name(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):
        raise argparse.ArgumentTypeError("expected letters, digits and underscores")
    return text


def _up(arguments: argparse.Namespace) -> None:
    # Imported early: its hundreds of regular expressions compile several times slower at the stack depth at which
    # keystonemiddleware would import it.
    import oslo_utils.strutils  # noqa: F401

    from wharfinger.standalone import up

    up.run(arguments.dir, layout.Flags(**{name: getattr(arguments, name) for name in layout.Flags.__struct_fields__}))


def _check(arguments: argparse.Namespace) -> None:
    from wharfinger.cli.check import command

    command.run(arguments.daemon, _config_arguments(arguments))


def _db_sync(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import db

    db.sync(_config_arguments(arguments))


def _db_grants(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import db

    db.show_grants(arguments.database, arguments.account_prefix or "")


def _cell_add(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import cell

    cell.add(_config_arguments(arguments), arguments.name, arguments.transport_url, check=arguments.check)


def _cell_update(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import cell

    cell.update(_config_arguments(arguments), arguments.name, arguments.transport_url, check=arguments.check)


def _cell_list(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import cell

    cell.show(_config_arguments(arguments))


def _cell_peer(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import cell

    cell.peer(_config_arguments(arguments), arguments.group, arguments.names)


def _cell_unpeer(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import cell

    cell.unpeer(_config_arguments(arguments), arguments.names)


def _cell_remove(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import cell

    cell.remove(_config_arguments(arguments), arguments.name)


def _host_enrol(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import host

    given = {name: getattr(arguments, name) for name in host.Request.__annotations__}
    host.enrol(_config_arguments(arguments), host.Request(**given))


def _host_accept(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import host_accept

    host_accept.accept(_config_arguments(arguments), arguments.name, arguments.confirm)


def _host_list(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import host

    host.show(_config_arguments(arguments))


def _host_revoke(arguments: argparse.Namespace) -> None:
    from wharfinger.cli import host

    host.revoke(_config_arguments(arguments), arguments.name, arguments.rabbitmqctl, forget=arguments.forget)


def _config_arguments(arguments: argparse.Namespace) -> Sequence[str]:
    return arguments.config or []
