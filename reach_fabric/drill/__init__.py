"""`reach drill`: load under faults, and an audit of every task."""
