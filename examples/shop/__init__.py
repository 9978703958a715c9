"""A small shop. `make shop` runs it.

web.py saves each order with a command, through the outbox. worker.py charges it, and cancels it if it stays unpaid.
"""
