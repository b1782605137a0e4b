"""The types of well-known libraries. Each library has one module, which is imported when its first value is met."""
