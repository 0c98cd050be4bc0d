import httpx
import pytest
from e2b import NotFoundException, Sandbox

NAME = "from-python"


def test_a_name_stands_for_the_id_and_copies_do_not_inherit_it():
    with Sandbox.create(metadata={"skerry.name": NAME, "own": "label"}) as made:
        made.files.write("note", "kept")
        Sandbox.set_timeout(NAME, 600)
        assert Sandbox.get_info(NAME).sandbox_id == made.sandbox_id
        assert httpx.get(Sandbox.connect(NAME).download_url("note")).text == "kept"

        snapshot = Sandbox.create_snapshot(NAME).snapshot_id
        listed = Sandbox.list_snapshots(sandbox_id=NAME).next_items()
        assert [each.snapshot_id for each in listed] == [snapshot]
        with Sandbox.fork(NAME)[0] as child, Sandbox.create(snapshot) as clone:
            assert child.get_info().metadata == {"own": "label"}
            assert clone.get_info().metadata == {}
        Sandbox.delete_snapshot(snapshot)

        assert Sandbox.kill(NAME)
        with pytest.raises(NotFoundException):
            Sandbox.connect(NAME)
