from contextlib import closing

import pytest

from tests.scale.cluster import Cluster


@pytest.fixture(scope="module")
def cluster():
    with closing(Cluster(4)) as started:
        yield started
