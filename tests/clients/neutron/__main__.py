"""`python -m tests.clients.neutron DIR` keeps the cloud of these tests running, for pytest with OVN_CLOUD_DIR=DIR."""

from tests.clients.neutron.site import OvnSite

OvnSite.serve()
