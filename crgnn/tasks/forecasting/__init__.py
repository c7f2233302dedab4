"""Predictions for dated rows, each from what was known at its date."""
