"""What an attempt has done to one key's state."""

import msgspec


class Change(msgspec.Struct, eq=False, gc=False):
    """It is an effect, as an output is. The key and the value are as the changelog has them."""

    key: bytes
    value: bytes | None
    """None deletes it."""
    size: int
    replaced_size: int = 0
    """0 if there was no value."""
    was_timed: bool = False
    is_saved: bool = False
    """Whether the local copy has it, so that memory may forget it."""

    def saved(self) -> None:
        self.is_saved = True

    def __repr__(self) -> str:
        return f"<Change of {self.size} bytes>"
