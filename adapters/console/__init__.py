"""The web console: pages that the gateway serves to operators."""
