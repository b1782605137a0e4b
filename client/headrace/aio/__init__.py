"""The asyncio client. It is imported on first use, so that other programs don't load asyncio."""
