import io
import os

import e2b
import httpx
import pytest
from e2b_code_interpreter import Sandbox


@pytest.fixture
def isolate():
    with Sandbox.create("isolate-js") as created:
        yield created


def test_file_calls(isolate):
    files, data, odd = isolate.files, os.urandom(5 << 20), "dir/a b&c=%41;é.bin"
    for options in {}, {"gzip": True}, {"use_octet_stream": True}:
        assert files.write(odd, io.BytesIO(data), **options).path == "/home/user/" + odd
        assert files.read(odd, format="bytes") == data
    assert files.read(odd, format="bytes", gzip=True) == data
    files.write_files([{"path": "dir/x", "data": "x"}, {"path": "dir/y", "data": ""}])
    files.rename("dir/x", "dir/z")
    files.remove(odd)
    assert [(f.name, f.size) for f in files.list("dir")] == [("y", 0), ("z", 1)]
    assert (files.read("dir/y"), files.make_dir("dir"), files.exists(odd)) == ("", False, False)
    assert files.write("own", "", user="root").path == "/root/own"
    assert files.get_info("/root/own").owner == "root"
    with pytest.raises(e2b.NotFoundException):
        files.read("/etc/passwd")
    with pytest.raises(e2b.InvalidArgumentException, match="is a directory"):
        files.write("dir", "")

    with httpx.Client(trust_env=False) as web:
        web.post(isolate.upload_url("signed"), files={"file": b"0123456"}).raise_for_status()
        part = web.get(isolate.download_url("signed"), headers={"Range": "bytes=2-4"})
        assert (part.status_code, part.text) == (206, "234")


def test_cells_share_the_files(isolate):
    isolate.files.write("lib/double.js", "export default n => 2 * n")
    watch = isolate.files.watch_dir("lib")
    cell = isolate.run_code("""
        import fs from "node:fs"
        import double from "./lib/double.js"
        fs.writeFileSync("lib/out", String(double(21)))
    """)
    assert cell.error is None
    assert isolate.files.read("lib/out") == "42"
    assert [(e.type.value, e.name) for e in watch.get_new_events()] == [
        ("create", "out"),
        ("write", "out"),
    ]
    watch.stop()
