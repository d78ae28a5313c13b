"""The archiver, which moves finished work from Redis to the files."""
