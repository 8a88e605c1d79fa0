"""The books of what neighbour services hold for a server.

A goal is committed, and then one leased errand at a time works towards it. An errand that ends without an answer may
still take effect later, so the goal is checked once more after it is reached.
"""

import copy
from collections.abc import Callable

import msgspec

from wharfinger.apidb.records import Attachment, Goal, Phase, Surplus, VolumeState
from wharfinger.apidb.requests import next_position
from wharfinger.conductor import timers
from wharfinger.conductor.account import Account
from wharfinger.conductor.events import Errand, ErrandDone, PortChanged

LONGEST_RETRY_SECONDS = 10
LONGEST_POLL_SECONDS = 3
LONGEST_RETRY_AFTER_REFUSAL_SECONDS = 600


def aim(attachment: Attachment, goal: Goal, hosts: tuple[str, ...] = ()) -> None:
    if attachment.goal is Goal.FREED or (attachment.goal, attachment.hosts) == (goal, hosts):
        return
    attachment.goal, attachment.hosts = goal, hosts
    attachment.fault, attachment.retry_at, attachment.stale = None, 0.0, True
    attachment.had_standby |= attachment.is_port and len(hosts) > 1
    attachment.volume = _only_wanted(attachment, attachment.volume)
    # An image or a volume is made by the API, and a port only by an errand.
    attachment.reached = goal is Goal.FREED and attachment.attempts == 0 and attachment.is_port


def take_result(account: Account, done: ErrandDone, is_taken: Callable[[str], bool]) -> None:
    """`is_taken` says whether any server has that port or volume."""
    sent = done.errand.attachment
    attachment = next((attachment for attachment in account.attachments if attachment.id == sent.id), None)
    if attachment is None or attachment.attempts != sent.attempts or attachment.leased_until is None:
        if sent.goal is Goal.BOUND and account.now > (sent.leased_until or 0):
            _look_for_late_effects(account, sent, is_taken)
        return
    attachment.resource_id = done.resource_id or attachment.resource_id
    attachment.volume = _only_wanted(attachment, done.volume or attachment.volume)
    _end_lease(account, attachment, in_doubt=done.unanswered)
    if (attachment.goal, attachment.hosts) != (sent.goal, sent.hosts):
        return
    if done.taken_away:
        account.note(f"{attachment.resource_id} was taken from it, so it goes on without.")
        attachment.phase, attachment.asked, attachment.vif = Phase.LEAVING, None, None
    elif done.fault and attachment.goal is Goal.BOUND:
        attachment.fault = done.fault
        attachment.retry_at = account.now + min(2 * attachment.attempts, LONGEST_RETRY_AFTER_REFUSAL_SECONDS)
    elif done.fault or done.unanswered:
        attachment.retry_at = account.now + min(attachment.attempts, LONGEST_RETRY_SECONDS)
    elif done.in_progress:
        attachment.retry_at = account.now + min(attachment.attempts / 4, LONGEST_POLL_SECONDS)
    else:
        _take_findings(account, attachment, done)


def take_change(account: Account, change: PortChanged) -> None:
    """Books that are in doubt may name the wrong host, to which the errand would bind the port."""
    for attachment in account.attachments:
        if attachment.id == change.attachment_id and not account.in_doubt:
            attachment.refresh()


def send_errands(account: Account) -> None:
    timers.limit_errand_times(account)
    for attachment in [attachment for attachment in account.attachments if attachment.goal is not Goal.NONE]:
        if attachment.leased_until is not None and attachment.leased_until <= account.now:
            _end_lease(account, attachment, in_doubt=True)
            _assume_deleting(account, attachment)
        if attachment.reached and attachment.recheck_at is not None and attachment.recheck_at <= account.now:
            attachment.reached, attachment.recheck_at = False, None

        if attachment.leased_until is not None:
            account.look_again_at(attachment.leased_until)
        elif attachment.phase is Phase.LEAVING and attachment.goal is Goal.BOUND:
            continue
        elif not attachment.reached:
            _pursue(account, attachment)
        elif attachment.recheck_at is not None:
            account.look_again_at(attachment.recheck_at)
        elif attachment.goal is Goal.FREED:
            account.attachments.remove(attachment)


def _look_for_late_effects(account: Account, sent: Attachment, is_taken: Callable[[str], bool]) -> None:
    """The errand's conductor may have hung, and made its last call after the check that follows a lease."""
    for item in account.attachments:
        if item.id == sent.id or (sent.resource_id and item.resource_id == sent.resource_id):
            item.had_standby |= sent.had_standby
            item.recheck_at = max(item.recheck_at or 0, account.now + 2 * account.settings.lease)
            return
    if sent.is_device and not (sent.resource_id and is_taken(sent.resource_id)):
        # It has been freed since. Its record comes back, to be freed once more.
        account.attachments.append(
            Attachment(
                id=sent.id,
                server_id=sent.server_id,
                position=next_position(account.attachments),
                request=sent.request,
                brought=sent.brought,
                resource_id=sent.resource_id,
                had_standby=sent.had_standby,
                phase=Phase.LEAVING,
                goal=Goal.FREED,
                reached=False,
                attempts=sent.attempts,
            )
        )


def _take_findings(account: Account, attachment: Attachment, done: ErrandDone) -> None:
    attachment.reached, attachment.retry_at = not attachment.stale, 0.0
    attachment.vif, attachment.standby_vif, attachment.down = done.vif, done.standby_vif, done.down
    attachment.image = done.image
    attachment.plugged |= done.disabled
    if done.recheck_at:
        attachment.recheck_at = max(attachment.recheck_at or 0, done.recheck_at)
    if len(attachment.hosts) < 2 and attachment.recheck_at is None:
        attachment.had_standby = False


def _only_wanted(attachment: Attachment, state: VolumeState | None) -> VolumeState | None:
    """An export is forgotten before it is deleted, so that no order can name one that is gone."""
    if state is None:
        return None
    exports = {host: export for host, export in state.exports.items() if host in attachment.hosts}
    dropped = {export.id: Surplus(host=host) for host, export in state.exports.items() if host not in exports}
    return msgspec.structs.replace(state, exports=exports, surplus=state.surplus | dropped)


def _assume_deleting(account: Account, attachment: Attachment) -> None:
    """An errand that has died may have begun to delete any surplus attachment of a host that has no export."""
    if state := attachment.volume:
        until = account.now + account.settings.export_timeout
        begun = {
            link_id: Surplus(host=item.host, deleting_until=until)
            for link_id, item in state.surplus.items()
            if item.host and item.host not in state.exports
        }
        attachment.volume = msgspec.structs.replace(state, surplus=state.surplus | begun)


def _pursue(account: Account, attachment: Attachment) -> None:
    if attachment.fault:
        return
    if attachment.is_volume and account.in_doubt:
        # An export that these books have forgotten may be the one in use.
        attachment.retry_at = max(attachment.retry_at, account.now + LONGEST_RETRY_SECONDS)
    if attachment.retry_at > account.now:
        account.look_again_at(attachment.retry_at)
        return
    settings = account.settings
    if attachment.attempts == 0 and attachment.recheck_at is not None:
        _end_lease(account, attachment, in_doubt=True)
    attachment.attempts, attachment.stale = attachment.attempts + 1, False
    attachment.leased_until = account.now + settings.lease
    account.look_again_at(attachment.leased_until)
    claim = account.destination or account.home
    site = account.site(claim) if claim else None
    errand = Errand(
        attachment=copy.copy(attachment),
        project_id=account.server.project_id,
        zone=account.zone(site) if site else settings.default_zone,
        last_call_at=attachment.leased_until - settings.neighbour_timeout,
        export_timeout=settings.export_timeout,
        restoring=account.turn.restoring,
        bare_metal=site is not None and site.is_bare_metal,
        connectors={site.host: site.connector for site in map(account.site, account.claims)},
    )
    account.turn.outbox.errands.append(errand)


def _end_lease(account: Account, attachment: Attachment, *, in_doubt: bool) -> None:
    attachment.leased_until = None
    if in_doubt:
        attachment.recheck_at = account.now + 2 * account.settings.lease
