"""Sound from folders, archives, tables and arrays, as one channel at one rate."""
