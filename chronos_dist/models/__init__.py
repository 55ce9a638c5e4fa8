"""Chronos model families on shared layers, behind one protocol."""
