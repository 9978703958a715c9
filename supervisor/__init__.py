"""Private: the parent process and the command line. The parent holds no Kafka client and no user code."""
