"""The shader intermediate representation (IR), which tracing Python functions records."""
