"""What a track runs and what it concludes. It has no clock, network or database.

Start with `history.py` for what a track knows, and `decide.py` for how one run adds to it.
"""
