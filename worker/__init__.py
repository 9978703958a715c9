"""Private: what runs in a child process. docs/architecture.md gives the order to read it in."""
