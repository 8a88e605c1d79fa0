"""Prefer the server's own cell, for a move that may leave it."""

import numpy as np

from wharfinger.common.protocol.messages import CellScope
from wharfinger.scheduler.plugins import Hosts, Request, Weigher, Weights


class CrossCellWeigher(Weigher):
    multiplier_option = "cross_cell_move_weight_multiplier"

    def weigh(self, hosts: Hosts, request: Request) -> Weights | None:
        if request.cell is None or request.cell_scope is CellScope.OWN:
            return None
        return hosts.in_cell(request.cell).astype(np.float64)
