"""What a worker shows the parent and operators."""
