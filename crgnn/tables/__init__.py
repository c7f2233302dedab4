"""Tables from files and data frames, as named columns that can say where each cell came from."""
