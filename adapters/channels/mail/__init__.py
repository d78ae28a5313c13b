"""The parts of the email channel, which `smtp.py` puts together."""
