"""What becomes of a record that raises, hangs or kills its process."""
