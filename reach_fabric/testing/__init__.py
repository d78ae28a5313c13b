"""Testing agents with no Ray, no real channel and no lasting store: see `App.test`."""
