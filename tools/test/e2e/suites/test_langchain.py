"""LangChain's standard tests of a sandbox backend, through its backend for E2B."""

import pytest
from e2b import Sandbox
from langchain_e2b import E2BSandbox
from langchain_tests.integration_tests import SandboxIntegrationTests


class TestSkerry(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with Sandbox.create(timeout=3600) as created:
            yield E2BSandbox(sandbox=created)
