"""The way in: storing a job now or with the app's commit, and calling listeners."""
