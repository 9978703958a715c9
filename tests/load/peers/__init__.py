def for_workload(style, concurrency=1):
    return []
