"""The writes of the operator commands, and the waits between them."""
