"""Delivers the tracks' notices to the targets that the operator has named.

Start with `courier.py`. Only `sender.py`, in a process of its own, hands an address to Apprise.
"""
