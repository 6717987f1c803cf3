"""Steps as their authors write them: flows, the context, and typed values."""
