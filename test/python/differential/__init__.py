"""Compares Skiff with ONNX Runtime and LiteRT on seeded random graphs.

A family (families.py) strings blocks (blocks/) into a Case. A block spells out a pattern that a
pass rewrites, or a near miss of it. check.py runs the case in Skiff under several options, and
compare.py holds the results against the peer's.
"""
