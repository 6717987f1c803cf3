"""What callers are shown of one execution or flow."""
