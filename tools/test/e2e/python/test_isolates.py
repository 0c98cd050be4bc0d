import pytest
from e2b import PtySize, SandboxException
from e2b_code_interpreter import Sandbox


@pytest.fixture(params=["isolate-js", "isolate-python"])
def isolate(request):
    with Sandbox.create(request.param) as created:
        yield created


def test_an_isolate_keeps_its_state_through_forks_and_pauses(isolate):
    assert isolate.is_running()
    assert isolate.run_code("x = 20").error is None
    isolate.files.write("note", "kept")
    (child,) = isolate.fork(count=1, timeout=60)
    with child:
        assert child.run_code("x = x + 1\nx").text == "21"
    assert isolate.pause()
    resumed = Sandbox.connect(isolate.sandbox_id)
    assert resumed.run_code("x * 2").text == "40"
    assert resumed.files.read("note") == "kept"
    assert resumed.get_metrics()[-1].mem_total == 128 << 20


def test_an_isolate_names_the_template_for_what_it_lacks(isolate):
    for call in [
        lambda: isolate.commands.run("true"),
        lambda: isolate.commands.list(),
        lambda: isolate.pty.create(PtySize(rows=24, cols=80)),
    ]:
        with pytest.raises(SandboxException, match="use the template code-interpreter-v1"):
            call()
