"""Limits on one document. Each is well above a real 2,400-page manual."""

LARGEST_FILE = 100_000_000  # bytes
LARGEST_DOWNLOAD = 30_000_000  # bytes, after decompression
MOST_PAGES = 10_000
READ_SECONDS = 120
READ_MEMORY = 4 * 2**30  # bytes
FETCH_SECONDS = 60
