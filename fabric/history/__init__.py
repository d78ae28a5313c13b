"""The archive of finished tasks and delivery events: its rows, its files, and reading them."""
