"""The keys' state: its changelog, its restore and its clock. Also lookup tables."""
