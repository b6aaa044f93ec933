"""Give each account a first user, who holds its tokens, and let the audit log be searched."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    _add_users()
    _upgrade_tokens()
    _upgrade_invitations()
    _upgrade_audit_log()


def _add_users() -> None:
    users = op.create_table(
        "users",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("account_id", sa.Integer(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("invited_by", sa.Text()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double()),
    )
    op.create_index("ix_users_key", "users", ["account_id", "key"], unique=True)
    accounts = op.get_bind().execute(sa.text("SELECT * FROM accounts WHERE NOT revoked"))
    first_users = [
        {
            "id": secrets.token_hex(8),
            "account_id": account.id,
            "key": account.key.replace(" ", ""),
            "name": account.name,
            "scope": "manage",
            "created_at": account.created_at,
        }
        for account in accounts
    ]
    op.bulk_insert(users, first_users)


def _upgrade_tokens() -> None:
    for name in ("user_id", "label", "scope"):
        op.add_column("tokens", sa.Column(name, sa.Text()))
    op.execute(
        "UPDATE tokens SET user_id = (SELECT id FROM users WHERE account_id = tokens.account_id)"
    )
    op.execute("DELETE FROM tokens WHERE user_id IS NULL")  # Those of revoked accounts.
    with op.batch_alter_table("tokens") as table:
        table.alter_column("user_id", nullable=False)
        table.create_foreign_key("tokens_user_id_fkey", "users", ["user_id"], ["id"])
    op.create_index("ix_tokens_user_id", "tokens", ["user_id"])


def _upgrade_invitations() -> None:
    for name in ("user", "scope", "inviter_id"):
        op.add_column("invitations", sa.Column(name, sa.Text()))
    op.add_column("invitations", sa.Column("access_expires_at", sa.Double()))
    op.execute(
        """UPDATE invitations SET "user" = name, scope = 'manage', """
        "inviter_id = (SELECT id FROM users WHERE users.name = invitations.invited_by)"
    )
    with op.batch_alter_table("invitations") as table:
        table.alter_column("user", nullable=False)
        table.alter_column("scope", nullable=False)
        table.add_column(
            sa.Column("by_manager", sa.Boolean(), nullable=False, server_default=sa.false())
        )


def _upgrade_audit_log() -> None:
    op.add_column("audit_log", sa.Column("user", sa.Text()))
    op.add_column("audit_log", sa.Column("token", sa.Text()))
    for columns in (["actor"], ["user"], ["action"], ["actor", "action"]):
        op.create_index(f"ix_audit_log_{'_'.join(columns)}", "audit_log", [*columns, "number"])
    op.create_index("ix_audit_log_at", "audit_log", ["at"])
    has_text = sa.text("action <> 'upload'")
    op.create_index(
        "ix_audit_log_text",
        "audit_log",
        ["number"],
        sqlite_where=has_text,
        postgresql_where=has_text,
    )
