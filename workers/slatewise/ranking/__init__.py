"""Proposing lists, judging them, and the rerank core."""
