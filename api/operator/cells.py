"""Cells and their health."""

from wharfinger.api.call import Call
from wharfinger.api.routing import Document, Route
from wharfinger.apidb.cells import count_hosts, load_cells


def index(call: Call) -> Document:
    hosts = call.read(count_hosts)
    return {"cells": [{"name": cell.name, "hosts": hosts.get(cell.name, 0)} for cell in call.read(load_cells)]}


ROUTES = [Route("GET", "/cells", index, rule="wharfinger:cells:list")]
