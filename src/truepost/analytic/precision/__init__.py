"""What serves only the last digits of a solution. A first reading can skip it."""
