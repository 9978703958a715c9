"""Runs an app on given records with no broker, through the core and the inline executor. For `kafkasup.testing`."""
