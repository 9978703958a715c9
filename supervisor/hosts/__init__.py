"""The group as a whole. Its hosts and its operators meet in one Kafka topic, the control topic.

`agent.py` is a host's side. `desk.py` and `plans.py` are an operator's, for commands, `top` and the console alike.
"""
