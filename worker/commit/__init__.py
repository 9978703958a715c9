"""What is finished, and how the journal and the broker get to know it."""
