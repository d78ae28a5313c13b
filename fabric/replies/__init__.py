"""The way back: answers, messages and STOP from people."""
