def login_section(cloud, section):
    """A keystoneauth section that logs in as the admin."""
    options = cloud.clouds["wharfinger"]["auth"] | {"auth_type": "password"}
    return f"[{section}]\n" + "".join(f"{name} = {value.replace('$', '$$')}\n" for name, value in options.items())
