"""Studies: sequences of Trainer runs that return a typed result."""
