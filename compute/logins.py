"""A host must hold no login for the other OpenStack services, because a guest that escapes could read it."""

from wharfinger.common.config.files import Setting
from wharfinger.common.config.loading import Config
from wharfinger.common.errors import SetupError

# The sections in which the control plane has an administrator's login. A host reads none of them.
CONTROL_SECTIONS = frozenset({"neutron", "cinder", "keystone_authtoken", "oslo_limit"})
SECRETS = frozenset({"password", "token", "application_credential_secret", "client_secret", "access_token"})


def check(conf: Config) -> None:
    """Refuse the login that release 0.1.0 needed, and warn of any other."""
    logins = {setting.section: setting for setting in reversed(conf.settings) if _is_login(setting)}
    if found := logins.get("glance"):
        raise SetupError(
            f"{found}: wharfinger-compute must hold no login for Glance, because hosts get their images from "
            "wharfinger-images. Remove the [glance] section from the files that this host reads, and then delete that "
            "Keystone user or change its password. A cafile for the image gateway goes in [image_gateway]."
        )
    for section in sorted(CONTROL_SECTIONS & logins.keys()):
        conf.load_warnings.append(
            f"{logins[section]}: a host does not use the login in [{section}], and an attacker on the host could. "
            "Remove it from the files that this host reads."
        )


def _is_login(setting: Setting) -> bool:
    if setting.name in ("auth_type", "auth_plugin"):
        return setting.value not in (None, "", "none")
    return bool(setting.value) and (setting.name in SECRETS or setting.name == "auth_section")
