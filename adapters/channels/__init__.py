"""Channel adapters: translate, send once, classify the answer."""
