"""Which record runs next."""
