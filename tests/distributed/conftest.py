import pytest

from tests.distributed.world import World


@pytest.fixture(scope="package", params=[2, 4], ids="{} ranks".format)
def world(request, tmp_path_factory):
    ranks = World(request.param, tmp_path_factory.mktemp("world"))
    yield ranks
    ranks.stop()
