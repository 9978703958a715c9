"""Who runs the handler, and what wraps its call."""
