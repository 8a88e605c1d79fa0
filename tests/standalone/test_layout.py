"""The hosts and cells of a folder."""

import json

import pytest

from wharfinger.common.errors import SetupError
from wharfinger.standalone.folder import Folder
from wharfinger.standalone.layout import Flags, Host, Layout, first_layout, next_layout
from wharfinger.standalone.plan import members

NAMED = Layout(driver="fake", cells=("east", "west"), hosts=(Host("rack7-a", "west"), Host("host1", "west")))


def stored(tmp_path, **layout):
    (tmp_path / "layout.json").write_text(json.dumps({"driver": "fake", **layout}))
    return Folder(str(tmp_path)).load_layout()


def test_the_counts_that_the_release_stored_give_the_hosts_that_it_ran(tmp_path):
    layout = stored(tmp_path, hosts=3, cells=2)
    assert layout.hosts == (Host("host1", "cell1"), Host("host2", "cell2"), Host("host3", "cell1"))
    assert layout == first_layout(Flags(hosts=3, cells=2), "fake")


def test_hosts_keep_their_names_and_cells_from_run_to_run(tmp_path):
    folder = Folder(str(tmp_path))
    folder.lay_out(NAMED, {})
    layout = next_layout(Flags(), folder.load_layout())
    daemons = [(member.name, member.cell) for member in members(layout) if member.cell]
    assert daemons == [("east", "east"), ("west", "west"), ("rack7-a", "west"), ("host1", "west")]
    assert (folder.hosts / "rack7-a").is_dir()


def test_added_hosts_get_free_names():
    assert next_layout(Flags(hosts=4), NAMED).hosts == (*NAMED.hosts, Host("host2", "east"), Host("host3", "west"))


@pytest.mark.parametrize(
    ("layout", "complaint"),
    [
        ({"cells": ["a"], "hosts": [{"name": "one", "cell": "b"}]}, "the cell of every host"),
        ({"cells": ["a"], "hosts": [{"name": "one", "cell": "a"}] * 2}, "the same name"),
        ({"cells": 0, "hosts": 1}, "Expected `array`"),
    ],
)
def test_a_layout_that_cannot_run_is_refused(tmp_path, layout, complaint):
    with pytest.raises(SetupError, match=f"layout.json is damaged: .*{complaint}"):
        stored(tmp_path, **layout)
