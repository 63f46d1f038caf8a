"""Tests of scores and contrasts."""
