"""Files that crgnn writes and opens again: vectors, models and prepared graphs; and downloads."""
