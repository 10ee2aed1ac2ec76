"""Runs the migrations on the given connection, within its transaction."""

from alembic import context

from kthulu.store.database.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
