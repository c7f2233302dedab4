"""Sources that are not tables: array files, published folders and other libraries' graphs."""
