import base64
import random

import pytest
from e2b import TimeoutException
from e2b_code_interpreter import Sandbox


def test_state_tables_and_plots(sandbox):
    assert sandbox.run_code("import sys; 'pandas' in sys.modules").text == "True"
    table = sandbox.run_code("import pandas as pd; f = pd.DataFrame({'y': [1, 4, 9]}); f")
    assert "<table" in table.results[0].html
    plot = sandbox.run_code("f.plot();")
    assert base64.b64decode(plot.results[0].png).startswith(b"\x89PNG")


def test_starts_on_first_use_in_base():
    with Sandbox.create("base") as sandbox:
        assert sandbox.commands.run("pgrep -c python3 || true").stdout == "0\n"
        sandbox.run_code("x = 6")
        assert sandbox.run_code("x * 7").text == "42"


def test_notebook_syntax(sandbox):
    assert sandbox.run_code("import asyncio; await asyncio.sleep(0, 'awaited')").text == "awaited"
    assert sandbox.run_code("!echo ✓").logs.stdout == ["✓\n"]
    assert sandbox.run_code("%pwd").text == "/home/user"
    error = sandbox.run_code("def f(): 1 / 0\nf()").error
    assert error.name == "ZeroDivisionError"
    assert "in f" in error.traceback


def test_output_is_streamed(sandbox):
    code = "import os, time\nprint('first')\nwhile not os.path.exists('seen'): time.sleep(0.05)"
    done = sandbox.run_code(code, on_stdout=lambda _: sandbox.files.write("seen", ""), timeout=60)
    assert done.logs.stdout == ["first\n"]


def test_one_print_is_one_message(sandbox):
    code = "import sys\nfor i in range(300): print(i, 'a\\nb'); print(i, file=sys.stderr)"
    seen = []
    sandbox.run_code(code, on_stdout=seen.append, on_stderr=seen.append)
    assert [m.line for m in seen] == [
        text for i in range(300) for text in (f"{i} a\nb\n", f"{i}\n")
    ]


def test_a_context_in_roots_home(sandbox):
    context = sandbox.create_code_context(cwd="/root")
    code = "import os; from PIL import Image; Image.new('L', (2, 2)).save('a.png'); os.getcwd()"
    cell = sandbox.run_code(code, context=context)
    assert (cell.text, bool(cell.results[0].png)) == ("/root", True)
    assert sandbox.files.exists("/root/a.png")


def test_contexts(sandbox):
    assert [c.language for c in sandbox.list_code_contexts()] == ["python", "javascript"]
    sandbox.run_code("x = 'default'")
    other = sandbox.create_code_context(cwd="/tmp")
    assert sandbox.run_code("x", context=other).error.name == "NameError"
    assert sandbox.run_code("import os; os.getcwd()", context=other).text == "/tmp"
    sandbox.restart_code_context(other)
    assert sandbox.run_code("os", context=other).error.name == "NameError"
    sandbox.remove_code_context(other)
    assert other.id not in [context.id for context in sandbox.list_code_contexts()]
    assert sandbox.run_code("x").text == "default"


def test_a_clone_has_the_variables(sandbox):
    sandbox.run_code("x = 21")
    snapshot = sandbox.create_snapshot()
    assert [s.snapshot_id for s in sandbox.list_snapshots().next_items()] == [snapshot.snapshot_id]
    with Sandbox.create(snapshot.snapshot_id) as clone:
        assert Sandbox.delete_snapshot(snapshot.snapshot_id)
        assert clone.run_code("x * 2").text == "42"


def test_a_killed_sandbox_is_no_success(sandbox):
    with pytest.raises(Exception, match="(?i)sandbox"):
        sandbox.run_code(
            "print(1); import time; time.sleep(60)", on_stdout=lambda _: sandbox.kill()
        )


def test_a_thousand_cells_each_end_once(sandbox):
    survived = {"input()": "EOFError", "import sys; sys.exit(1)": "SystemExit"}
    fatal = ["import os; os._exit(1)", "import ctypes; ctypes.string_at(0)"]
    dice = random.Random(1)
    count = 0
    for _ in range(1000):
        roll = dice.random()
        if roll < 0.01:
            with pytest.raises(TimeoutException):
                sandbox.run_code("import time; time.sleep(600)", timeout=0.2)
        elif roll < 0.02:
            assert sandbox.run_code(dice.choice(fatal)).error.name == "StateLost"
            count = 0
        elif roll < 0.06:
            code = dice.choice(list(survived))
            assert sandbox.run_code(code).error.name == survived[code]
        else:
            count += 1
            cell = sandbox.run_code("n = globals().get('n', 0) + 1; print(n); n")
            assert (cell.error, cell.text) == (None, str(count))
            assert "".join(cell.logs.stdout) == f"{count}\n"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("js", "void setTimeout(console.log, 300, 'late')"),
        ("python", "import threading; threading.Timer(0.3, print, ['late']).start()"),
        ("python", "!(sleep 0.3; echo late) &"),
        ("bash", "(sleep 0.3; echo late) &"),
    ],
)
def test_late_output(sandbox, language, code):
    cell = sandbox.run_code(code, language=language, envs={"SKERRY_LINGER_SECONDS": "50"})
    assert cell.logs.stdout == ["late\n"]
