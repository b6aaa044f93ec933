"""Watch a folder.

`arrivals.py` finds the files that are completely written, `judging.py` gets their verdicts,
`journal.py` remembers what was handled, and `watcher.py` runs them in a loop.
"""
