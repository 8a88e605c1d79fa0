"""HTTPS for the APIs."""

import ssl

from oslo_config import cfg

from wharfinger.common.errors import SetupError

SECTION = "ssl"
OPTIONS = [
    cfg.StrOpt("cert_file", help="A PEM certificate, followed by its chain. If set, the API serves only HTTPS."),
    cfg.StrOpt(
        "key_file",
        help="The certificate's private key, with no passphrase. If unset, the key is read from `cert_file`.",
    ),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, SECTION)


def server_context(conf: cfg.ConfigOpts) -> ssl.SSLContext | None:
    options = conf[SECTION]
    if not options.cert_file:
        if options.key_file:
            raise SetupError(f"[{SECTION}] key_file needs cert_file.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(options.cert_file, options.key_file or None, password="")
    except ssl.SSLError as error:
        problem = "must hold a PEM certificate and its own key, with no passphrase"
        raise SetupError(f"[{SECTION}] cert_file and key_file {problem}.") from error
    except OSError as error:
        raise SetupError(f"[{SECTION}] cert_file or key_file cannot be read: {error.strerror}.") from error
    return context
