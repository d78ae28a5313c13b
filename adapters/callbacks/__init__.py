"""The server to which links, replies and receipts come."""
