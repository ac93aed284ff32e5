"""Summaries, figures and the HTML report."""
