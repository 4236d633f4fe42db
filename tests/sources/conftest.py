import pytest


@pytest.fixture(params=["local", "cluster"])
def either_runner(request, as_on_a_cluster):
    if request.param == "cluster":
        as_on_a_cluster()
