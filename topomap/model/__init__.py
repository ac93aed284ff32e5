"""The machine that a plan is made for, and what an order of ranks costs on it."""
