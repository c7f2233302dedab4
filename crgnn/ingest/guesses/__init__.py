"""The guesses that complete a schema, from the evidence of whole tables."""
