"""Private: what both the parent and its workers see."""
