"""Runs the migrations on the connection that it is given, within that one's transaction."""

from alembic import context

from kthulu.store.database.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
