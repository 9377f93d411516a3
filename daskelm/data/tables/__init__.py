"""Tables, in files and in data frames: from cells to the numbers that a model takes."""
