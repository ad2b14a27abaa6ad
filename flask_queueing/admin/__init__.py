"""Looking at a queue and acting on it. The CLI and the dashboard both work through this."""
