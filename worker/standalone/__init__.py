"""Kafka clients for programs that are not workers, such as web apps. They take the same settings."""
