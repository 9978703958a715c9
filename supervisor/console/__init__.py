"""`kafkasup console`: a web page of the whole group, built on `hosts/watch.py` and `hosts/plans.py`."""
