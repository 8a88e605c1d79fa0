"""The options of the real services, and ours for using them. No policy of theirs is changed."""

from wharfinger.clients.neighbour import SERVICE_TYPES

REGION = "RegionOne"
# All of it is on loopback, and made for one run.
PASSWORD = "password-of-the-test-cloud"
MECHANISM = "[neutron.ml2.mechanism_drivers]\nwiring = wiring:Wiring\n"


def login(site, user):
    domains = {"user_domain_id": "default", "project_domain_id": "default"}
    account = {"username": user, "password": PASSWORD, "project_name": "service", **domains}
    return {"auth_type": "password", "auth_url": site.url("keystone") + "/v3", **account, "region_name": REGION}


def authtoken(site, user):

    return {**login(site, user), "www_authenticate_uri": site.url("keystone"), "memcached_servers": site.memcached}


def wharfinger(site):
    """These come after what `wharfinger up` has written, and so turn every daemon away from the built-in services."""
    neighbour = login(site, "wharfinger") | {"timeout": 20}
    return {
        "DEFAULT": {"vif_plugging_timeout": 15, "allow_resize_to_same_host": False},
        "conductor": {"live_migration_wait_for_vif_plug": True},
        "keystone_authtoken": authtoken(site, "wharfinger"),
        **dict.fromkeys(("glance", "neutron", "cinder"), neighbour),
    }


def keystone(site):
    keys = {"key_repository": site.data / "keys"}
    return {
        "database": {"connection": site.database_url("keystone")},
        "cache": {"enabled": True, "backend": "dogpile.cache.memcached", "memcache_servers": site.memcached},
        "identity": {"password_hash_rounds": 4},
        "token": {"expiration": 86400},
        **dict.fromkeys(("fernet_tokens", "fernet_receipts", "credential"), keys),
    }


def glance(site):
    stores = ("files", "os_glance_staging_store", "os_glance_tasks_store")
    return _service(site, "glance", enabled_backends="files:file") | {
        "glance_store": {"default_backend": "files"},
        "paste_deploy": {"flavor": "keystone", "config_file": site.venv / "etc/glance/glance-api-paste.ini"},
        **{name: {"filesystem_store_datadir": site.dir / name} for name in stores},
    }


def neutron(site):
    usual = {
        "core_plugin": "ml2",
        "service_plugins": "router",
        "api_paste_config": site.venv / "etc/neutron/api-paste.ini",
        "dhcp_agent_notification": False,
        "router_auto_schedule": False,
        "rpc_workers": 0,
        "send_events_interval": 1,
    }
    drivers = {"type_drivers": "local", "extension_drivers": "port_security", "mechanism_drivers": "wiring"}
    return _service(site, "neutron", **usual) | {
        "ml2": {**drivers, "project_network_types": "local"},
        "nova": login(site, "neutron"),
    }


def cinder(site):
    usual = {
        "api_paste_config": site.venv / "etc/cinder/api-paste.ini",
        "resource_query_filters_file": site.venv / "etc/cinder/resource_filters.json",
        "enabled_backends": "store",
        "glance_api_servers": site.url("glance"),
        "scheduler_driver_init_wait_time": 1,
        # Of the services in one process, only the last keeps its heartbeat.
        "service_down_time": 86400,
        "quota_volumes": -1,
        "quota_snapshots": -1,
    }
    return _service(site, "cinder", **usual) | {
        "store": {"volume_driver": "store.Store", "target_helper": "fake"},
        "key_manager": {"backend": "cinder.keymgr.conf_key_mgr.ConfKeyManager", "fixed_key": "0" * 64},
        "nova": login(site, "cinder"),
    }


def _service(site, name, **usual):
    return {
        "DEFAULT": {"transport_url": "fake:/", "state_path": site.dir, **usual},
        "database": {"connection": site.database_url(name), "max_pool_size": 20},
        "oslo_concurrency": {"lock_path": site.dir / "locks"},
        "keystone_authtoken": authtoken(site, name) | {"service_type": SERVICE_TYPES[name]},
    }


def render(sections):
    return "".join(
        f"[{section}]\n" + "".join(f"{name} = {value}\n" for name, value in options.items())
        for section, options in sections.items()
    )
