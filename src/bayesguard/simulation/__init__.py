"""Simulation of an uncertain attacker: samples of p(x' | x, y)."""
