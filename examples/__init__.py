"""Runnable examples: `python -m examples.NAME`. See docs/recipes.md."""
