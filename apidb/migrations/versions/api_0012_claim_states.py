"""A claim's fence and release become records, and the database refuses a claim that contradicts itself.

Release 0.1.0 stored only two flags, so existing fences have no evidence or boot ID, and both records get the time of
this migration.
"""

import time

import sqlalchemy as sa
from alembic import op

revision = "api_0012"
down_revision = "api_0011"

DATE_RELEASES = "UPDATE claims SET releasing_since = :now WHERE releasing AND releasing_since IS NULL"
RECORD_FENCES = """
    UPDATE claims SET fence_host_id = host_id, fence_boot_id = '', fence_evidence = 'not-recorded', fenced_at = :now
    WHERE fenced AND fenced_at IS NULL
"""
# MySQL accepts only a boolean operator at the top of a condition, so none of these is a CASE.
CHECKS = {
    "report_follows_order": "reported_epoch BETWEEN 0 AND epoch",
    "pending_order_unanswered": "action IS NULL OR reported_epoch < epoch",
    "start_unreported": "starting_epoch = 0 OR starting_epoch BETWEEN reported_epoch + 1 AND epoch + 1",
    "answer_reported": (
        "(outcome IS NULL AND error = '') OR (outcome IS NOT NULL AND outcome <> 'gone' AND reported_epoch > 0)"
    ),
    "release_whole": "releasing = (releasing_since IS NOT NULL)",
    "fence_whole": (
        "(fence_host_id IS NULL) + (fence_boot_id IS NULL) + (fence_evidence IS NULL) + (fenced_at IS NULL) IN (0, 4)"
    ),
    "fence_on_own_host": "fence_host_id = host_id",
}


def upgrade() -> None:
    op.add_column("claims", sa.Column("releasing_since", sa.Double()))
    op.add_column("claims", sa.Column("fence_host_id", sa.String(length=36)))
    op.add_column("claims", sa.Column("fence_boot_id", sa.String(length=255)))
    op.add_column("claims", sa.Column("fence_evidence", sa.String(length=32)))
    op.add_column("claims", sa.Column("fenced_at", sa.Double()))
    op.execute(sa.text(DATE_RELEASES).bindparams(now=time.time()))
    # An interrupted run may have dropped the column already.
    if any(column["name"] == "fenced" for column in sa.inspect(op.get_bind()).get_columns("claims")):
        op.execute(sa.text(RECORD_FENCES).bindparams(now=time.time()))
    with op.batch_alter_table("claims") as claims:
        claims.drop_column("fenced")
        for name, condition in CHECKS.items():
            claims.create_check_constraint(f"ck_claims_{name}", condition)
