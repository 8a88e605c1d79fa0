"""Wharfinger's daemons, by the name that follows `wharfinger-`, and the module of each that has its DAEMON."""

MODULES = {
    "api": "wharfinger.api.daemon",
    "placement": "wharfinger.placement.daemon",
    "metadata": "wharfinger.api.metadata.daemon",
    "console": "wharfinger.api.console.daemon",
    "images": "wharfinger.api.image_gateway.daemon",
    "scheduler": "wharfinger.scheduler.daemon",
    "conductor": "wharfinger.conductor.daemon",
    "cell": "wharfinger.cell.daemon",
    "compute": "wharfinger.compute.daemon",
}
