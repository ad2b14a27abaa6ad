"""Storage, and nothing else. The rules of retries, locks and flows live outside this package."""
