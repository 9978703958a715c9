class Memory:
    """Words for a ledger, with no file behind them."""

    def __init__(self):
        self.words = memoryview(b"").cast("q")

    def grow(self, count):
        self.words = memoryview(bytearray(self.words.tobytes().ljust(8 * count, b"\0"))).cast("q")
        return self.words
