"""Copies every topic named events-* into a PostgreSQL table, in bulk, with no row missing or doubled.

pip install 'psycopg[binary]'
DATABASE_URL=postgresql://localhost/lake kafkasup start examples.bulk_sink:app -g sink
"""

import os

import psycopg

from kafkasup import App, Context, Record
from kafkasup.stores import OffsetTable

app = App()
offsets = OffsetTable(lambda: psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=5))


@app.handler("^events-", decode="text", batch_size=5000, batch_wait=0.5, store=offsets, no_retry=psycopg.DataError)
def copy(records: list[Record[str]], context: Context) -> None:
    """For `CREATE TABLE events (topic TEXT, partition_id INTEGER, position BIGINT, body JSONB)`.

    A record that is not JSON fails its batch. kafkasup finds it, and dead-letters it alone.
    """
    with context.connection.cursor().copy("COPY events FROM STDIN") as rows:
        for record in records:
            rows.write_row((record.topic, record.partition, record.offset, record.data))
