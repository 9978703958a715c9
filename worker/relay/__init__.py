"""Publishes the rows of outboxes: those of stores that send, and those of web apps."""
