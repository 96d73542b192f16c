"""Reports, exports and timelines, throttled beside serving."""
