"""Who has a partition: joining, claiming it, and handing it over."""
