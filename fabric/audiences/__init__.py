"""Audiences, and the campaigns that reach them."""
