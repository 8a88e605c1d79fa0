"""The books of what neighbour services hold for a server. Nothing here knows what kind of resource it is.

An operation sets a goal. The goal is committed, then one leased errand at a time works towards it. An errand that ends
without an answer may still take effect later, so the goal is checked once more after it is reached.
"""

import copy

from wharfinger.apidb.records import Attachment, Claim, Goal, ImageRequest, VmState
from wharfinger.conductor.account import Account
from wharfinger.conductor.events import Errand, ErrandDone

LONGEST_RETRY_SECONDS = 10
LONGEST_RETRY_AFTER_REFUSAL_SECONDS = 600


def aim(attachment: Attachment, goal: Goal, host: str | None = None) -> None:
    if attachment.goal is not Goal.FREED and (attachment.goal, attachment.host) != (goal, host):
        attachment.goal, attachment.host = goal, host
        attachment.fault, attachment.retry_at = None, 0.0
        # An image is made by the API, and a port only by an errand.
        attachment.reached = goal is Goal.FREED and attachment.attempts == 0 and attachment.is_port


def aim_ports(account: Account, goal: Goal, host: str | None = None) -> None:
    for attachment in account.attachments:
        if attachment.is_port:
            aim(attachment, goal, host)


def reread_ports(account: Account, claim: Claim) -> None:
    """After a spawn on bare metal, each has the MAC address of a real NIC."""
    for attachment in account.attachments:
        if attachment.is_port and attachment.goal is Goal.BOUND and _is_bare_metal(account, claim):
            attachment.reached = False


def follow_server(account: Account) -> None:
    """Between operations the goals follow from where the server is. So no operation needs to undo what it aimed at."""
    home, state = account.home, account.server.vm_state
    for attachment in account.attachments:
        if isinstance(attachment.request, ImageRequest):
            if not (attachment.request.shelf and state in (VmState.SHELVED, VmState.SHELVED_OFFLOADED)):
                aim(attachment, Goal.FREED)
        elif home or state is VmState.SHELVED_OFFLOADED:
            aim(attachment, Goal.BOUND, account.site(home).host if home else None)
            # No operation is there to hear of a refusal, so it is tried again.
            attachment.fault = None
        else:
            aim(attachment, Goal.FREED)


def take_result(account: Account, done: ErrandDone) -> None:
    sent = done.errand.attachment
    attachment = next((attachment for attachment in account.attachments if attachment.id == sent.id), None)
    if attachment is None or attachment.attempts != sent.attempts or attachment.leased_until is None:
        return
    attachment.resource_id = done.resource_id or attachment.resource_id
    _end_lease(account, attachment, in_doubt=done.unanswered)
    if (attachment.goal, attachment.host) != (sent.goal, sent.host):
        return
    if done.taken_away:
        account.note(f"{attachment.resource_id} was taken from it, so it goes on without.")
        aim(attachment, Goal.FREED)
    elif done.fault and attachment.goal is Goal.BOUND:
        attachment.fault = done.fault
        attachment.retry_at = account.now + min(2 * attachment.attempts, LONGEST_RETRY_AFTER_REFUSAL_SECONDS)
    elif done.fault or done.unanswered:
        attachment.retry_at = account.now + min(attachment.attempts, LONGEST_RETRY_SECONDS)
    else:
        attachment.reached, attachment.vif, attachment.image = True, done.vif, done.image


def send_errands(account: Account) -> None:
    for attachment in [attachment for attachment in account.attachments if attachment.goal is not Goal.NONE]:
        if attachment.leased_until is not None and attachment.leased_until <= account.now:
            _end_lease(account, attachment, in_doubt=True)
        if attachment.reached and attachment.recheck_at is not None and attachment.recheck_at <= account.now:
            attachment.reached, attachment.recheck_at = False, None

        if attachment.leased_until is not None:
            account.look_again_at(attachment.leased_until)
        elif not attachment.reached:
            _pursue(account, attachment)
        elif attachment.recheck_at is not None:
            account.look_again_at(attachment.recheck_at)
        elif attachment.goal is Goal.FREED:
            account.attachments.remove(attachment)
    account.server.vifs = tuple(item.vif for item in account.attachments if item.vif and item.goal is Goal.BOUND)


def _pursue(account: Account, attachment: Attachment) -> None:
    if attachment.fault:
        return
    if attachment.retry_at > account.now:
        account.look_again_at(attachment.retry_at)
        return
    settings, server = account.settings, account.server
    if attachment.attempts == 0 and attachment.recheck_at is not None:
        _end_lease(account, attachment, in_doubt=True)
    attachment.attempts += 1
    attachment.leased_until = account.now + settings.lease
    account.look_again_at(attachment.leased_until)
    last_call_at = attachment.leased_until - settings.neighbour_timeout
    claim = account.destination or account.home
    zone = account.zone(account.site(claim)) if claim else settings.default_zone
    bare_metal = claim is not None and _is_bare_metal(account, claim)
    account.turn.outbox.errands.append(Errand(copy.copy(attachment), server.project_id, zone, last_call_at, bare_metal))


def _is_bare_metal(account: Account, claim: Claim) -> bool:
    return account.site(claim).hypervisor_type == "ironic"


def _end_lease(account: Account, attachment: Attachment, *, in_doubt: bool) -> None:
    attachment.leased_until = None
    if in_doubt:
        attachment.recheck_at = account.now + 2 * account.settings.lease
