from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.helpers import act, actions, names, refusal


def lock_of(user, server_id):
    server = user.server(server_id)
    return server["locked"], server["locked_reason"]


def test_an_owners_lock_holds_until_the_owner_lifts_it_but_not_against_an_admin(cloud, user):
    server_id = user.boot()["id"]
    user.act(server_id, "lock", {"locked_reason": "in use 🐳"})
    user.act(server_id, "lock", {"locked_reason": "again"})
    assert lock_of(user, server_id) == (True, "in use 🐳")
    cloud.admin.act(server_id, "os-stop")
    user.wait_for(server_id, "SHUTOFF")
    refusal(act(user, server_id, "os-start"), 409)
    user.act(server_id, "unlock")
    assert lock_of(user, server_id) == (False, None)
    user.act(server_id, "os-start")
    assert actions(user, server_id) == ["create", "lock", "stop", "unlock", "start"]


def test_an_admins_lock_takes_over_and_only_an_admin_lifts_it(cloud, user):
    server_id = user.create()
    user.act(server_id, "lock")
    cloud.admin.act(server_id, "lock", {"locked_reason": "abuse"})
    user.act(server_id, "lock", {"locked_reason": "mine"})
    assert "unlock_override" in refusal(act(user, server_id, "unlock"), 403)
    assert lock_of(user, server_id) == (True, "abuse")
    cloud.admin.act(server_id, "unlock")
    user.delete(server_id)


def test_a_reason_counts_from_2_73(user):
    server_id = user.create()
    refusal(act(user, server_id, "lock", {"locked_reason": ""}, "2.73"), 400)
    assert act(user, server_id, "lock", {"locked_reason": "why"}, "2.72").status_code == 202
    assert lock_of(user, server_id) == (True, None)


@pytest.mark.process
def test_a_lock_that_lands_while_a_request_is_being_checked_stops_it(user):
    server_id = user.boot()["id"]
    for _ in range(5):
        with ThreadPoolExecutor(1) as pool:
            # A rebuild asks the image service between its two looks at the lock.
            rebuild = pool.submit(act, user, server_id, "rebuild", {"imageRef": user.image_id})
            user.act(server_id, "lock")
        done = actions(user, server_id)
        assert done[-1] == "lock"
        assert rebuild.result().status_code == (202 if done[-2] == "rebuild" else 409)
        user.act(server_id, "unlock")
        user.wait_for(server_id, "ACTIVE")


def test_lists_filter_and_sort_by_lock(cloud, user):
    first, _, third = (user.create(name=name) for name in "abc")
    user.act(first, "lock")
    cloud.admin.act(third, "lock")
    assert names(user.servers("locked=true")) == ["c", "a"]
    assert names(user.servers("locked=false")) == ["b"]
    assert names(user.servers("sort_key=locked&sort_dir=asc")) == ["b", "a", "c"]
    assert names(user.servers(f"sort_key=locked&marker={third}")) == ["a", "b"]
    assert names(cloud.admin.servers("all_tenants&locked_by=admin")) == ["c"]


def test_a_state_is_reset_to_error_and_back_to_what_the_guest_does(cloud, user):
    server_id = user.boot()["id"]
    user.act(server_id, "os-stop")
    user.wait_for(server_id, "SHUTOFF")
    refusal(act(cloud.admin, server_id, "os-resetState", {"state": "paused"}), 400)
    cloud.admin.act(server_id, "os-resetState", {"state": "error"})
    assert "operator" in user.wait_for(server_id, "ERROR")["fault"]["message"]
    cloud.admin.act(server_id, "os-resetState", {"state": "active"})
    assert "fault" not in user.wait_for(server_id, "SHUTOFF")
    assert actions(user, server_id)[2:] == ["resetState", "resetState"]
