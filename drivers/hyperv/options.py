"""Options of [hyperv]."""

from oslo_config import cfg

SECTION = "hyperv"
OPTIONS = [
    cfg.StrOpt("address", default="$host", help="The Hyper-V host, by the name in its certificate."),
    cfg.StrOpt("path", default=r"C:\Wharfinger", help="The folder on the Hyper-V host for guests and images."),
    cfg.StrOpt("vswitch_name", help="The virtual switch for ports that no Neutron agent on the host connects."),
    cfg.ListOpt(
        "vswitch_networks",
        default=[],
        help="The IDs of the networks whose ports may be connected to `vswitch_name`, or `any`. All ports on that "
        "switch can reach each other, and no security group applies.",
    ),
    cfg.ListOpt(
        "peers",
        help="Patterns for the addresses of the other hosts that this daemon may log in to during a move. The default"
        " is every host in the DNS domain of `address`.",
    ),
    cfg.BoolOpt(
        "live_migration",
        default=False,
        help="Whether the host is set up for live migration, including its login to the destination.",
    ),
    cfg.BoolOpt(
        "limit_cpu_features",
        default=False,
        help="Hide newer CPU features from new guests, so that they can migrate live to older CPUs of the same maker.",
    ),
    cfg.StrOpt("transport", default="winrm", choices=["winrm", "command"], help="How scripts reach the host."),
    cfg.StrOpt(
        "command",
        default="ssh -o BatchMode=yes -o ServerAliveInterval=15 {address} powershell",
        help="For the command transport: the command that starts PowerShell on the host {address}. PowerShell's "
        "arguments are appended.",
    ),
    cfg.PortOpt("port", default=5986, help="WinRM's HTTPS port."),
    cfg.StrOpt(
        "auth",
        default="negotiate",
        choices=["negotiate", "kerberos", "ntlm", "credssp", "basic"],
        help="How to log in to WinRM.",
    ),
    cfg.BoolOpt("delegate", default=False, help="Delegate the Kerberos ticket to the host, for live migration."),
    cfg.StrOpt("username", help="An administrator of the host."),
    cfg.StrOpt("password", secret=True, help="The password of `username`. Optional with Kerberos."),
    cfg.StrOpt("cafile", help="The certificate authorities to trust for WinRM, in place of the system's."),
]
