"""What can be done beside one export: batch, compare, inspect and verify."""
