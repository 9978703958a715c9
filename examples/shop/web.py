"""Takes orders, and shows what becomes of them.

uvicorn examples.shop.web:web
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from uuid import uuid4

from fastapi import FastAPI, HTTPException, WebSocket
from fastapi.responses import FileResponse
from pydantic import BaseModel, PositiveInt

from examples.shop.data import COMMANDS, EVENTS, Base, Command, Event, Order, engine, outbox, sessions
from kafkasup import Follower


class Payment(BaseModel):
    card: str


class NewOrder(Payment):
    item: str
    cents: PositiveInt


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    await asyncio.to_thread(outbox.create_tables)
    yield
    await engine.dispose()


web = FastAPI(lifespan=lifespan)


@web.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("page.html"))


@web.post("/orders", status_code=202)
async def place(new: NewOrder) -> str:
    async with sessions.begin() as session:
        session.add(Order(id=(order := uuid4().hex), item=new.item, cents=new.cents))
        await outbox.asend(session, COMMANDS, Command(uuid4().hex, order, new.card), key=order)
    return order


@web.post("/orders/{order}/payments", status_code=202)
async def pay(order: str, payment: Payment) -> None:
    async with sessions.begin() as session:
        if await session.get(Order, order) is None:
            raise HTTPException(404)
        await outbox.asend(session, COMMANDS, Command(uuid4().hex, order, payment.card), key=order)


@web.websocket("/events")
async def events(socket: WebSocket) -> None:
    async def pass_on(feed: Follower) -> None:
        async for record in feed:
            await socket.send_json(asdict(record.data))

    async with Follower(EVENTS, start="-1h", decode=Event) as feed, asyncio.TaskGroup() as tasks:
        await socket.accept()
        passing = tasks.create_task(pass_on(feed))
        await socket.receive()  # The page sends nothing, so this returns when it has gone.
        passing.cancel()
