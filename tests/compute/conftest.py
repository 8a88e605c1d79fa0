from tests.simulator.fixtures import cloud, layout, sim
