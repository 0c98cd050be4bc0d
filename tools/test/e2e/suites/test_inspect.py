"""Inspect's checks of a sandbox provider, through its provider for E2B."""

import pytest
from e2b import AuthenticationException
from inspect_ai.util._sandbox.self_check import *
from inspect_sandboxes.e2b._e2b import E2BSandboxEnvironment as Provider

AS_ROOT = AssertionError, "the provider uses files as root, whom no mode stops"

# What each raises, and why. docs/frameworks.md lists them too.
EXPECTED_FAILURES = {
    "test_read_file_not_allowed": AS_ROOT,
    "test_write_text_file_without_permissions": AS_ROOT,
    "test_write_binary_file_without_permissions": AS_ROOT,
    "test_exec_permission_error": (
        AssertionError,
        "the provider does not turn the shell's exit code 126 into PermissionError",
    ),
    "test_exec_as_nonexistent_user": (
        AuthenticationException,
        "E2B's protocol refuses an unknown user, and the provider lets that exception through",
    ),
}


@pytest.fixture
async def sandbox_env(request):
    task = request.node.originalname
    if task in EXPECTED_FAILURES:
        raises, reason = EXPECTED_FAILURES[task]
        request.applymarker(pytest.mark.xfail(raises=raises, reason=reason, strict=True))
    await Provider.task_init(task, None)
    try:
        yield (await Provider.sample_init(task, None, {}))["default"]
    finally:
        await Provider.task_cleanup(task, None, cleanup=True)
