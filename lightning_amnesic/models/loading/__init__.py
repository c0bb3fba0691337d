"""From a name, a folder or an object to frozen weights and a tokenizer."""
