"""These scenarios run on simulated OLM, or with --e2e-kubeconfig on real OLM with real catalogs."""

import os
from pathlib import Path

import pytest

from harness.environments import RealOlmEnvironment, SimulatedEnvironment
from harness.scenario_catalog import PACKAGES
from harness.tenant import CATALOG, Tenant


@pytest.fixture(scope="module")
def bare_environment(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    if kubeconfig := request.config.getoption("--e2e-kubeconfig"):
        environment = RealOlmEnvironment(
            Path(kubeconfig).resolve(), Path(os.environ["OLM_UPGRADE_E2E_SOURCE"]).resolve(), directory
        )
    else:
        environment = SimulatedEnvironment(request.getfixturevalue("control_plane"), directory)
    with environment:
        yield environment


@pytest.fixture(scope="module")
def environment(request, bare_environment):
    bare_environment.install_olm()
    if getattr(request.module, "USES_SHARED_CATALOG", True):
        bare_environment.add_catalog(CATALOG, PACKAGES)
    return bare_environment


@pytest.fixture
def tenant_factory(environment):
    """Yield a function that returns a new Tenant, whose namespace does not exist yet."""
    tenants = []
    yield lambda: tenants.append(Tenant(environment)) or tenants[-1]
    for tenant in tenants:
        tenant.remove()


@pytest.fixture
def tenant(tenant_factory):
    return tenant_factory().create()
