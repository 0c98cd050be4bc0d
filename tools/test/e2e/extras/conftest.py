import os

import pytest


def pytest_configure():
    # Without these, the SDKs would call public hosts.
    for name in "E2B_API_URL", "E2B_SANDBOX_URL":
        if not os.environ.get(name, "").startswith("http://127.0.0.1:"):
            raise pytest.UsageError(f"{name} must point at a local Skerry; run `make test-long`")
