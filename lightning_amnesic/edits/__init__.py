"""What is done to a model's vectors: erasers, the swap and random controls, and the audit that checks an eraser."""
