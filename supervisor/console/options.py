"""What the console's flags say."""

from pathlib import Path
from typing import NamedTuple


class Options(NamedTuple):
    address: str = "127.0.0.1"
    port: int = 0
    allows_changes: bool = False
    shows_values: bool = False
    public_hosts: tuple[str, ...] = ()
    token_file: Path | None = None
    user_header: str = ""
