"""Rebuild: new disks from an image, on the same claim.

Nothing changes until the host has fetched and checked the image. The guest is then shut down cleanly, since its volumes
outlive the rebuild.
"""

import msgspec

from wharfinger.apidb.records import Boot, Fault, VmState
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
    fault: Fault | None = None


REBUILD = Workflow("rebuild", Rebuild)


@REBUILD.step("check_host")
def check_host(job: Job[Rebuild]) -> Then:
    if job.state.image.id == job.server.image_id:
        return job.go(prepare)
    wish = Wish(purpose=Purpose.REBUILD, zone=None, image=job.state.image)
    return job.place(wish, then=prepare, otherwise=refuse)


@REBUILD.step("prepare")
def prepare(job: Job[Rebuild]) -> Then:
    action = actions.PrepareRebuild(job.guest_spec(job.home, image=job.state.image))
    return job.order(job.home, action, within=job.settings.build_timeout, then=shut_down, otherwise=refuse)


@REBUILD.step("shut_down")
def shut_down(job: Job[Rebuild]) -> Then:
    if not job.home.power.live:
        return job.go(replace_guest)
    # Without volumes, a cut in the power harms only disks that are about to be replaced.
    failed = restart if job.server.volumes else replace_guest
    return job.order(job.home, actions.PowerOff(job.grace), then=replace_guest, otherwise=failed, overdue=restart)


@REBUILD.step("restart")
def restart(job: Job[Rebuild]) -> Then:
    job.state.fault = job.fault
    return job.order_if_heard(job.home, actions.PowerOn(), then=refuse)


@REBUILD.step("refuse")
def refuse(job: Job[Rebuild]) -> Then:
    return End(job.state.fault or job.fault)


@REBUILD.step("replace_guest")
def replace_guest(job: Job[Rebuild]) -> Then:
    server, state = job.server, job.state
    server.image, server.image_id, server.boot = state.image, state.image.id, state.boot or server.boot
    if state.image.needs_config_drive:
        server.boot = msgspec.structs.replace(server.boot, config_drive=True, no_config_drive=False)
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
