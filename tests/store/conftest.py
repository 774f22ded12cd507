import pytest
from support.simulation import Simulation


@pytest.fixture
async def simulation(app, store, steady_clock):
    simulation = Simulation(app, steady_clock)
    async with simulation._stack:
        yield simulation
    store.take_waiting()
