"""`python -m tests.cloud DIR` keeps the cloud of these tests running, for runs of pytest with CLOUD_DIR=DIR."""

from tests.cloud.site import Site

Site.serve()
