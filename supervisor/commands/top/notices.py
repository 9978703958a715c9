"""Alerts as lines, and which of them to show when there is no room for all."""

from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells
from rich.text import Text

from kafkasup.shared.logs import printable
from kafkasup.supervisor.commands.top.alerts import HINTS, Alert, Kind
from kafkasup.supervisor.commands.top.grid import cut, plain

_INDENT = 8
_STYLES: dict[Kind, str] = {
    "PAUSED": "yellow",
    "UNBOUND": "yellow",
    "LIMIT": "yellow",
    "WAIT": "yellow",
    "LAG": "yellow",
    "STATE": "yellow",
    "SKEW": "magenta",
    "KEY": "magenta",
    "NOTE": "blue",
}


def alert_lines(alert: Alert, width: int | None, most: int | None = None) -> list[Text]:
    """The sentence is cut after `most` lines. A command is never cut."""
    room = None if width is None else max(width - _INDENT, 2)
    sentence = _wrapped(printable(alert.text), room)
    if room is not None and most is not None and len(sentence) > most:
        sentence[most - 1 :] = [cut(Text(" ".join(sentence[most - 1 :])), room).plain]
    label = plain(alert.kind.ljust(_INDENT), f"bold {_STYLES.get(alert.kind, 'red')}")
    lines = [Text.assemble(" " * _INDENT if n else label, line) for n, line in enumerate(sentence)]
    commands = [printable(each) for each in alert.commands]
    if commands and room is not None and cell_len(joined := "   or   ".join(commands)) <= room:
        commands = [joined]
    for command in commands:
        if (
            width is not None
            and len(lines) == len(commands) == 1
            and lines[0].cell_len + 2 + cell_len(command) <= width
        ):
            lines[-1].append("  ").append(command, "bold cyan")
        else:
            lines += (Text.assemble(" " * _INDENT, (part, "bold cyan")) for part in _wrapped(command, room))
    return lines


def fit_alerts(alerts: Sequence[Alert], width: int, wanted: int, most: int) -> list[Text]:
    """Keeps to `wanted` lines, but takes up to `most` to show the first of each kind that is more than a hint."""
    turns, seen = [], Counter[Kind]()
    for number, alert in enumerate(alerts):
        # The kinds take turns, so that sixty of one cannot hide the only one of another.
        turns.append((alert.kind in HINTS, seen[alert.kind], number))
        seen[alert.kind] += 1
    firsts = [number for is_hint, turn, number in turns if not is_hint and not turn]
    for depth in (3, 2, 1):
        shown = {number: alert_lines(alerts[number], width, depth) for number in firsts}
        if sum(map(len, shown.values())) < most:
            break
    room = min(wanted, most) - sum(map(len, shown.values()))
    for _, _, number in sorted(turns):
        if number not in shown:
            lines = alert_lines(alerts[number], width, min(depth, 2))
            # One line is kept for the count of the rest.
            if len(lines) > room - (len(shown) + 1 < len(alerts)):
                break
            shown[number], room = lines, room - len(lines)
    lines = [line for number in sorted(shown) for line in shown[number]]
    if left := Counter(alert.kind for number, alert in enumerate(alerts) if number not in shown):
        listed = ", ".join(f"{count} {kind}" for kind, count in left.items())
        lines.append(plain(f"{'':{_INDENT}}Also {listed}. Press a to see all.", "bold"))
    return lines[:most]


def _wrapped(text: str, room: int | None) -> list[str]:
    if room is None:
        return [text]
    lines: list[str] = []
    for word in text.split(" "):
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= room:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, room) or [""]
    return lines
