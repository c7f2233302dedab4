"""What an encoder reads. `pipeline.py` is the way in: every feature is prepared through it."""
