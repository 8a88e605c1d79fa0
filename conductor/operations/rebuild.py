"""Rebuild: new disks from an image, on the same claim. Nothing changes unless the host suits the image."""

import msgspec

from wharfinger.apidb.records import Boot, VmState
from wharfinger.common import actions
from wharfinger.common.messages import Purpose
from wharfinger.common.model import Image
from wharfinger.conductor.job import Job
from wharfinger.conductor.wishes import Wish
from wharfinger.conductor.workflow import End, Then, Workflow


class Rebuild(msgspec.Struct):
    image: Image
    admin_password: str | None = None
    # With another key or other user data.
    boot: Boot | None = None


REBUILD = Workflow("rebuild", Rebuild)


@REBUILD.step("check_host")
def check_host(job: Job[Rebuild]) -> Then:
    if job.state.image.id == job.server.image_id:
        return job.go(replace_guest)
    wish = Wish(purpose=Purpose.REBUILD, zone=None, image=job.state.image)
    return job.place(wish, then=replace_guest, otherwise=refuse)


@REBUILD.step("refuse")
def refuse(job: Job[Rebuild]) -> Then:
    return End(job.fault)


@REBUILD.step("replace_guest")
def replace_guest(job: Job[Rebuild]) -> Then:
    server, state = job.server, job.state
    server.image, server.image_id, server.boot = state.image, state.image.id, state.boot or server.boot
    server.key_name = server.boot.keypair.name if server.boot.keypair else None
    job.show("rebuild_spawning")
    spec = job.guest_spec(job.home, password=state.admin_password)
    action = actions.Rebuild(spec, keep_disks=False, start=server.vm_state is not VmState.STOPPED)
    return job.order(job.home, action, within=job.settings.build_timeout, then=succeed, otherwise=fail)


@REBUILD.step("succeed")
def succeed(job: Job[Rebuild]) -> Then:
    job.server.vm_state, job.server.launched_at = VmState.ACTIVE, job.now
    return End()


@REBUILD.step("fail")
def fail(job: Job[Rebuild]) -> Then:
    # The old disks may be gone. If the order is only late, its success ends the error.
    job.server.vm_state = VmState.ERROR
    return End(job.fault and msgspec.structs.replace(job.fault, passing=True))
