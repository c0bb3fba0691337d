"""Files to records. Each format has a module with a function `read(file, source)`, and an entry in `formats`."""
