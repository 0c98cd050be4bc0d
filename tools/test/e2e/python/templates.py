"""Run by TestTemplates, which has a registry for it."""

import asyncio
import os

import pytest
from e2b import AsyncTemplate, BuildException, Template, wait_for_port
from e2b_code_interpreter import Sandbox


def small(**options):
    password = os.environ["SKERRY_REGISTRY_PASSWORD"]
    return Template(**options).from_image(os.environ["SMALL_IMAGE"], "builder", password)


def test_a_template_of_the_interpreter(tmp_path):
    (tmp_path / "answer.py").write_text("value = 42")
    template = (
        Template(file_context_path=tmp_path)
        .from_template("code-interpreter-v1")
        .copy("answer.py", "/opt/lib/")
        .set_envs({"PYTHONPATH": "/opt/lib:$PYTHONPATH", "SHARE": r"\\host\dir 'a'"})
        .run_cmd("sudo rm /usr/bin/less && echo hello from $(whoami) | tee index.html")
        .set_start_cmd("python3 -m http.server 8000", wait_for_port(8000))
    )
    logs = []
    Template.build(template, "science", cpu_count=1, memory_mb=1024, on_build_logs=logs.append)
    assert "hello from user" in [entry.message for entry in logs]

    with Sandbox.create("science") as sandbox:
        assert sandbox.run_code("import answer, pandas; answer.value").text == "42"
        shown = sandbox.commands.run('curl -s localhost:8000; which less; printf %s "$SHARE"')
        assert shown.stdout == "hello from user\n" + r"\\host\dir 'a'"
        assert [process.tag for process in sandbox.commands.list()] == ["start_cmd"]
        info = sandbox.get_info()
        assert (info.template_id, info.cpu_count, info.memory_mb) == ("science", 1, 1024)


def test_copies(tmp_path):
    (tmp_path / "src" / "deep").mkdir(parents=True)
    for name in "src/a.txt", "src/b.md", "src/deep/c.txt":
        (tmp_path / name).write_text(name)
    (tmp_path / "src" / "link").symlink_to("a.txt")
    template = (
        small(file_context_path=tmp_path)
        .set_workdir("work")
        .copy("src", "whole")
        .copy("src/*.txt", "matched")
        .copy("src/**/*.txt", "any")
        .copy("src/b.md", "renamed", user="root", mode=0o600)
        .copy("src/b.md", "whole/deep")
        .copy("src/link", "followed", resolve_symlinks=True, gzip=False)
    )
    Template.build(template, "copies")
    with Sandbox.create("copies") as sandbox:
        listed = sandbox.commands.run("pwd; find . ! -type d | sort | xargs stat -c '%n %U %F'")
        assert listed.stdout.replace(" user regular file", "").splitlines() == [
            "/home/user/work",
            "./any/a.txt",
            "./any/deep/c.txt",
            "./followed",
            "./matched/a.txt",
            "./renamed root regular file",
            "./whole/a.txt",
            "./whole/b.md",
            "./whole/deep/b.md",
            "./whole/deep/c.txt",
            "./whole/link user symbolic link",
        ]


def test_tags_and_lists():
    assert Template.exists("base") and not Template.exists("tagged")
    first = asyncio.run(AsyncTemplate.build(small().run_cmd("echo 1 >n"), "tagged:v1"))
    second = Template.build(small().run_cmd("echo 2 >n"), "tagged", tags=["default", "v2"])
    with pytest.raises(BuildException, match="exit status 7"):
        Template.build(small().run_cmd("exit 7"), "tagged")
    assert Template.assign_tags("tagged:v1", "stable").build_id == first.build_id
    Template.remove_tags("tagged", "v1")
    assert {tag.tag: tag.build_id for tag in Template.get_tags("tagged")} == {
        "default": second.build_id,
        "stable": first.build_id,
        "v2": second.build_id,
    }
    with Sandbox.create("tagged:stable") as sandbox:
        assert sandbox.files.read("n") == "1\n"

    info = Template.get_info("tagged")
    assert (info.build_count, info.default_build.build_id) == (3, second.build_id)
    builds = Template.list_builds("tagged", statuses=["ready"], limit=1)
    assert [builds.next_items()[0].tags for _ in range(2)] == [["default", "v2"], ["stable"]]
    assert not builds.has_next
    assert Template.list(limit=1).next_items()[0].names == ["tagged"]
    assert Template.delete("tagged") and not Template.delete("tagged")


def test_what_is_not_supported_says_so():
    with pytest.raises(BuildException, match="maxCpuCount"):
        Template.build(small(), "resizable", max_cpu_count=4)
    with pytest.raises(BuildException, match="get-login-password"):
        Template.build(Template().from_aws_registry("127.0.0.1:1/a", "id", "key", "region"), "aws")
