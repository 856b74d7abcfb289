"""What serves only the last digits, or speed. A first reading can skip all of it."""
