"""Posts each record to a webhook, with up to 1,000 requests in flight in each worker and each key's in order.

pip install aiohttp
WEBHOOK_URL=https://example.com/hook kafkasup start examples.webhooks:app -g hooks --rate-limit 5000
"""

import os

import aiohttp

from kafkasup import App, Context, Record

app = App()
URL = os.environ["WEBHOOK_URL"]
IN_FLIGHT = 1000


class Rejected(Exception):
    """The receiver will not take this record, however often it is sent."""


@app.on_thread_start
async def open_session(context: Context) -> None:
    connector = aiohttp.TCPConnector(limit=IN_FLIGHT)
    context.thread.http = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=10))


@app.on_thread_stop
async def close_session(context: Context) -> None:
    await context.thread.http.close()


@app.handler("webhooks", concurrency=IN_FLIGHT, no_retry=Rejected)
async def send(record: Record, context: Context) -> None:
    # A crash can send a record twice. This lets the receiver tell.
    headers = {"Idempotency-Key": f"{record.topic}:{record.partition}:{record.offset}"}
    async with context.thread.http.post(URL, data=record.value, headers=headers, allow_redirects=False) as response:
        if response.status in (400, 413, 422):
            raise Rejected(f"HTTP {response.status}")
        if response.status >= 300:
            raise ConnectionError(f"HTTP {response.status}")
