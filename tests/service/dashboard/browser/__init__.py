"""The dashboard in headless Chromium. As a package, these tests can share one browser."""
