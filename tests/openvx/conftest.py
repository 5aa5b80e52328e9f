import pytest

import quantkit_openvx as vx


@pytest.fixture
def context():
    with vx.Context(target=0xBA) as context:
        yield context
