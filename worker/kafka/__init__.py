"""What calls the Kafka client to read, and to ask about topics and groups."""
