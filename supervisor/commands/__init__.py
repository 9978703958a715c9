"""What each command does, in a process of its own. cli.py has their flags."""
