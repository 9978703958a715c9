"""The tables, the topics and the messages that the web app and the worker share."""

import os
from dataclasses import dataclass

from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from kafkasup.stores import Outbox

COMMANDS, EVENTS = "shop-commands", "shop-events"

engine = create_async_engine(os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///shop.db"))
sessions = async_sessionmaker(engine)
outbox = Outbox(sessions)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[str] = mapped_column(primary_key=True)
    item: Mapped[str]
    cents: Mapped[int]
    status: Mapped[str] = mapped_column(default="placed")


class Charge(Base):
    __tablename__ = "charges"
    id: Mapped[str] = mapped_column(primary_key=True)
    order: Mapped[str]
    cents: Mapped[int]


@dataclass
class Command:
    """To charge an order to a card. With no card, to cancel it."""

    id: str
    order: str
    card: str | None = None


@dataclass
class Event:
    order: str
    item: str
    status: str
