"""An Inspect task with two services, which its provider for E2B runs with Docker in a sandbox."""

import os

import inspect_ai
from e2b import AsyncTemplate
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import solver
from inspect_ai.util import sandbox
from inspect_sandboxes.e2b import _dind_project

COMPOSE = """
services:
  default:
    image: {image}
    command: sleep 3600
    init: true
    working_dir: /tmp
  web:
    build: web
    command: httpd -f -h /site
    init: true
    healthcheck:
      test: ["CMD", "wget", "-qO-", "localhost"]
      interval: 2s
      retries: 30
"""


@solver
def ask_the_other_service():
    async def solve(state, generate):
        await sandbox("web").write_file("/site/second", "two")
        fetched = await sandbox().exec(["sh", "fetch.sh"], input="three")
        assert fetched.success, fetched.stderr
        state.output.completion = await sandbox().read_file("answer")
        return state

    return solve


def test_two_services(tmp_path, monkeypatch):
    # The provider's own recipe downloads Ubuntu and Docker. This one has no start command either.
    recipe = AsyncTemplate().from_template("docker").run_cmd("sudo docker --version")
    monkeypatch.setattr(_dind_project, "build_dind_template_spec", lambda: recipe)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))

    image = os.environ["SERVICE_IMAGE"]
    project = tmp_path / "project"
    (project / "web").mkdir(parents=True)
    (project / "compose.yaml").write_text(COMPOSE.format(image=image))
    (project / "web" / "Dockerfile").write_text(
        f"FROM {image}\nRUN mkdir /site && printf one >/site/index.html\n"
    )
    script = "echo $(wget -qO- web) $(wget -qO- web/second) $(cat) >answer\n"
    task = inspect_ai.Task(
        dataset=[Sample(input="Count.", target="one two three", files={"fetch.sh": script})],
        solver=ask_the_other_service(),
        scorer=match(location="exact"),
        sandbox=("e2b", str(project / "compose.yaml")),
    )

    (log,) = inspect_ai.eval(task, model="none", log_dir=str(tmp_path / "logs"), display="none")
    assert log.status == "success", log.error.traceback
    assert [score.value for score in log.samples[0].scores.values()] == ["C"]
