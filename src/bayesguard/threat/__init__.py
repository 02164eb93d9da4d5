"""What the attacker can do: the stated threat, its costs and budget, and the feasibility check."""
