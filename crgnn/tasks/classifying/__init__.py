"""The parts of `classify`: three ways to guess a class, and their mixture."""
