"""What an encoder reads: a node table's columns as numbers, or features made from the edges."""
