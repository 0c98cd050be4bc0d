import json

import pytest
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox

DRAW = {
    "js": """[Math.random(), crypto.randomUUID(), require('crypto').randomUUID(),
        require('crypto').randomInt(2 ** 47), require('crypto').randomBytes(8).toString('hex'),
        require('crypto').createECDH('prime256v1').generateKeys('hex'),
    ].forEach((drawn) => console.log(drawn))""",
    "bash": "echo $RANDOM$RANDOM$RANDOM",
}


def printed(sandbox, code, **options):
    cell = sandbox.run_code(code, **options)
    assert (cell.error, cell.logs.stderr) == (None, [])
    return "".join(cell.logs.stdout)


def test_state_survives_timeouts_forks_and_pauses():
    show = {"js": "console.log(x, process.env.A)", "bash": "echo $x $A"}
    endless = {"js": "await 0; console.log(); for (;;);", "bash": "echo; sleep 600; x=0"}
    with Sandbox.create("base", envs={"A": "own"}) as sandbox:
        assert sandbox.commands.run("pgrep -c node || true").stdout == "0\n"
        for language, code in ("js", "const x = 21"), ("bash", "x=21"):
            printed(sandbox, code, language=language)
            printed(sandbox, DRAW[language], language=language)
            with pytest.raises(TimeoutException):
                sandbox.run_code(endless[language], language=language, timeout=0.5)
            call = printed(sandbox, show[language], language=language, envs={"A": "call"})
            assert call == "21 call\n"

        first, second = sandbox.fork(count=2, timeout=300)
        with first, second:
            first.pause()
            first.connect()
            drawn = []
            for copy in sandbox, first, second:
                for language, code in show.items():
                    assert printed(copy, code, language=language) == "21 own\n"
                    drawn += printed(copy, DRAW[language], language=language).split()
            assert len(set(drawn)) == len(drawn) == 21

            with pytest.raises(TimeoutException):
                second.run_code(endless["js"], language="js", timeout=0.5)
            assert second.run_code("x", language="js").text == "21"


def test_a_missing_language_is_named(sandbox):
    with pytest.raises(SandboxException, match="400.*python, javascript, typescript, bash"):
        sandbox.run_code("1", language="cobol")
    with pytest.raises(SandboxException, match="400.*skerry setup"):
        sandbox.run_code("1", language="r")
    sandbox.commands.run("rm -r /usr/local/lib/node_modules/typescript", user="root")
    error = sandbox.run_code("1", language="ts").error
    assert "npm install --global typescript" in error.value
    sandbox.commands.run("rm /usr/bin/node", user="root")
    error = sandbox.run_code("1", language="js").error
    assert (error.name, "install Node.js" in error.value) == ("InterpreterUnavailable", True)


def test_charts_and_data(sandbox):
    cell = sandbox.run_code("""
import matplotlib.pyplot as plt, pandas as pd
_, axes = plt.subplots(6)
axes[0].plot(pd.to_datetime(['2024-01-01', '2024-01-03']), [1, float('nan')])
axes[0].set_ylabel('Mass (kg)')
axes[1].scatter(['a'], [2])
axes[2].bar(['b'], [3], label='g')
axes[3].pie([1], labels=['c'])
axes[4].boxplot([1, 2, 3, 4, 50])
axes[5].imshow([[1]])
pd.DataFrame({'y': [1, None]})""")
    table, figure = cell.results
    assert table.data == {"y": [1, None]}
    line, scatter, bar, pie, box, unknown = figure.chart.elements
    assert (line.type, line.x_scale, line.y_unit) == ("line", "datetime", "kg")
    assert line.elements[0].points == [("2024-01-01T00:00:00", 1), ("2024-01-03T00:00:00", None)]
    assert (scatter.x_scale, scatter.elements[0].points) == ("categorical", [("a", 2)])
    assert vars(bar.elements[0]) == {"label": "b", "group": "g", "value": 3}
    assert vars(pie.elements[0]) == {"label": "c", "angle": 360, "radius": 1}
    assert (box.elements[0].median, box.elements[0].outliers) == (3, [50])
    assert unknown.type == "unknown"
    assert json.loads(cell.to_json())["results"][1]["chart"]["type"] == "superchart"
