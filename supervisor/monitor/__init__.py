"""The monitor: a child that serves HTTP and reads the lag from the broker. Its death stops no work."""
